#!/bin/busybox sh
# The whole of the test guest. It reports on its console, and serves its seed over HTTP if it has one.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
echo "guest-arguments: $(cat /proc/cmdline)"

while read -r module; do insmod "/modules/$module"; done < /modules/order
# shellcheck disable=SC2016 # The script that this writes expands them.
printf '#!/bin/sh\n[ "$1" != bound ] || ifconfig "$interface" "$ip" netmask "$subnet"\n' > /bin/on-lease
chmod +x /bin/on-lease
ifconfig eth0 up
udhcpc -q -i eth0 -t 60 -s /bin/on-lease

url=$(grep -o 'talos.config=[^ ]*/config/[^ ]*' /proc/cmdline | cut -d= -f2)
if [ -n "$url" ]; then
    echo "guest-config: $(wget -q -O - "$url" | sha256sum)"
    wget -q -O /dev/null "$url" || echo "guest-config-again: refused"
fi
echo guest-done

mkdir /seed
until seed=$(findfs LABEL=cidata); do sleep 1; done
mount -t iso9660 -o ro "$seed" /seed
exec httpd -f -h /seed
