overlay:
  image: siderolabs/sbc-raspberrypi
  name: rpi_generic
customization: {}
