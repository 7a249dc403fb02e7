//! A small SNTP server (RFC 4330) that gives the host's time, or an earlier one.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::net::UdpSocket;
use tokio::sync::watch;

const PACKET: usize = 48;
const SECONDS_FROM_1900_TO_1970: u64 = 2_208_988_800;

/// An answer claims that it was received this long before now, and sent this long after. That leaves the time as it is,
/// and makes the round trip count as nothing. Talos takes the uneven round trips of an emulated machine for spikes, and
/// v1.14.0-rc.1 restarts Kubernetes at each one (siderolabs/talos#14062).
const MARGIN: Duration = Duration::from_secs(30);

pub struct TimeServer {
    lag: watch::Sender<Option<Duration>>,
}

impl TimeServer {
    pub async fn start(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        let (lag, current_lag) = watch::channel(Some(Duration::ZERO));
        tokio::spawn(async move {
            let mut request = [0; PACKET];
            while let Ok((size, client)) = socket.recv_from(&mut request).await {
                let Some(lag) = *current_lag.borrow() else { continue };
                if size == PACKET {
                    // The client asks again if this is lost.
                    socket.send_to(&answer(&request, SystemTime::now() - lag), client).await.ok();
                }
            }
        });
        Ok(Self { lag })
    }

    /// How far it runs behind the host. With none, it does not answer.
    pub fn set_lag(&self, lag: Option<Duration>) {
        self.lag.send_replace(lag);
    }
}

fn answer(request: &[u8; PACKET], now: SystemTime) -> [u8; PACKET] {
    let mut answer = [0; PACKET];
    // Version 4 and server mode; stratum 1; the client's poll interval; a precision of 2^-20 seconds.
    answer[..4].copy_from_slice(&[4 << 3 | 4, 1, request[2], (-20i8).cast_unsigned()]);
    answer[12..16].copy_from_slice(b"LOCL");
    answer[16..24].copy_from_slice(&timestamp(now - MARGIN)); // Last set.
    answer[24..32].copy_from_slice(&request[40..]); // Sent, by the client's clock.
    answer[32..40].copy_from_slice(&timestamp(now - MARGIN)); // Received.
    answer[40..].copy_from_slice(&timestamp(now + MARGIN)); // Answered.
    answer
}

fn timestamp(time: SystemTime) -> [u8; 8] {
    let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
    ((time.as_secs() + SECONDS_FROM_1900_TO_1970) << 32 | fraction).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_repeats_the_clients_time_and_counts_from_1900() {
        let mut request = [0; PACKET];
        request[40..].copy_from_slice(b"whatever");
        let answer = answer(&request, UNIX_EPOCH + Duration::from_millis(31_500));
        assert_eq!(answer[..2], [0x24, 1]);
        assert_eq!(&answer[24..32], b"whatever");
        assert_eq!(answer[32..40], [0x83, 0xaa, 0x7e, 0x81, 0x80, 0, 0, 0]);
        assert_eq!(answer[40..], [0x83, 0xaa, 0x7e, 0xbd, 0x80, 0, 0, 0]);
    }
}
