//! The boot half of DHCP (RFC 2131, RFC 4578): reading a PXE client's request and naming its boot file.
//!
//! A proxy never offers an address, so it can stand beside the site's own DHCP server.

use std::net::Ipv4Addr;

use talforge_config::Arch;
use talforge_project::{normal_mac, normal_uuid};

use super::identity::{ClientIdentity, other_byte_order};

pub const SERVER_PORT: u16 = 67;
pub const CLIENT_PORT: u16 = 68;
/// Where firmware confirms a proxy's offer, once it has an address.
pub const BOOT_PORT: u16 = 4011;

const HEADER_LENGTH: usize = 240;
const FILE_FIELD: std::ops::Range<usize> = 108..236;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
/// Some firmware drops anything shorter than a BOOTP message.
const SHORTEST_REPLY: usize = 300;

mod option {
    pub const PAD: u8 = 0;
    pub const VENDOR_SETTINGS: u8 = 43;
    pub const MESSAGE_TYPE: u8 = 53;
    pub const SERVER: u8 = 54;
    pub const VENDOR_CLASS: u8 = 60;
    pub const USER_CLASS: u8 = 77;
    pub const ARCHITECTURE: u8 = 93;
    pub const MACHINE_ID: u8 = 97;
    pub const IPXE_FEATURES: u8 = 175;
    pub const END: u8 = 255;
}

/// Inside [`option::IPXE_FEATURES`].
const IPXE_SPEAKS_HTTP: u8 = 19;
/// PXE discovery control with bit 3 set: load the named file, with no menu.
const SKIP_BOOT_MENU: [u8; 4] = [6, 1, 8, option::END];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is no DHCP message")]
    NotDhcp,
    #[error("its hardware address is not Ethernet")]
    NotEthernet,
    #[error("an option runs past its end")]
    CutOption,
    #[error("option {0} has the wrong length")]
    WrongLength(u8),
}

/// It decides which iPXE program a machine can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Firmware {
    /// Always on amd64.
    Bios,
    /// A UEFI program runs only on the architecture that it was built for.
    Uefi(Arch),
}

impl Firmware {
    /// The architecture of the Talos that it can boot.
    pub fn arch(self) -> Arch {
        match self {
            Self::Bios => Arch::Amd64,
            Self::Uefi(arch) => arch,
        }
    }

    /// From IANA's processor architecture types. Much x86-64 firmware says 9, which an early RFC listed for it.
    fn from_code(code: u16) -> Option<Self> {
        match code {
            0 => Some(Self::Bios),
            7 | 9 | 16 => Some(Self::Uefi(Arch::Amd64)),
            11 | 19 => Some(Self::Uefi(Arch::Arm64)),
            _ => None,
        }
    }
}

impl std::fmt::Display for Firmware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bios => f.write_str("BIOS"),
            Self::Uefi(arch) => write!(f, "UEFI on {arch}"),
        }
    }
}

/// What is asking, which decides the form of its boot file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// Loads a program by TFTP.
    PxeRom,
    /// UEFI HTTP boot: loads a program from a URL.
    HttpRom,
    /// Runs a script from a URL. Given the iPXE program again, it would load itself for ever.
    Ipxe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The broadcast to [`SERVER_PORT`], from a machine with no address.
    Discover,
    /// The request to [`BOOT_PORT`].
    Confirm,
}

/// A request from something that wants to boot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub step: Step,
    pub agent: Agent,
    /// The processor architecture type, as an error if Talos does not run on it.
    pub firmware: Result<Firmware, u16>,
    machine_id: Option<[u8; 16]>,
    vendor_class: &'static str,
    header: [u8; HEADER_LENGTH],
}

impl Request {
    /// `None` is ordinary DHCP traffic, which is the site's own server's business.
    pub fn parse(packet: &[u8]) -> Result<Option<Self>, Malformed> {
        let (header, options) = packet.split_first_chunk::<HEADER_LENGTH>().ok_or(Malformed::NotDhcp)?;
        if !header.ends_with(&COOKIE) || !matches!(header[0], 1 | 2) {
            return Err(Malformed::NotDhcp);
        }
        let options = Options::parse(options)?;
        // The first byte is 1 in a client's message. Type 1 is DHCPDISCOVER, and 3 is DHCPREQUEST.
        let step = match (header[0], options.fixed(option::MESSAGE_TYPE)?) {
            (1, Some([1])) => Step::Discover,
            (1, Some([3])) => Step::Confirm,
            _ => return Ok(None),
        };
        let class = options.get(option::VENDOR_CLASS).unwrap_or_default();
        let vendor_class = ["PXEClient", "HTTPClient"].into_iter().find(|known| class.starts_with(known.as_bytes()));
        let (Some(vendor_class), Some(architectures)) = (vendor_class, options.get(option::ARCHITECTURE)) else {
            return Ok(None);
        };
        // The hardware type and the length of its address.
        if header[1..3] != [1, 6] {
            return Err(Malformed::NotEthernet);
        }
        let code =
            u16::from_be_bytes(*architectures.first_chunk().ok_or(Malformed::WrongLength(option::ARCHITECTURE))?);
        Ok(Some(Self {
            step,
            agent: options.agent(vendor_class),
            firmware: Firmware::from_code(code).ok_or(code),
            machine_id: options.fixed::<17>(option::MACHINE_ID)?.map(|[_kind, id @ ..]| id),
            vendor_class,
            header: *header,
        }))
    }

    pub fn identity(&self) -> ClientIdentity {
        let uuid = self.machine_id.and_then(|id| other_byte_order(&normal_uuid(&hex::encode(id))?));
        ClientIdentity::new(
            normal_mac(&hex::encode(&self.header[28..34])),
            uuid,
            self.firmware.ok().map(Firmware::arch),
        )
    }

    /// The offer or acknowledgement that names `file` on `server`; `None` if the name does not fit.
    pub fn reply(&self, server: Ipv4Addr, file: &str) -> Option<Vec<u8>> {
        if file.len() >= FILE_FIELD.len() {
            return None;
        }
        // The reply starts as the request, whose transaction id, flags and MAC the client must see again.
        let mut reply = self.header.to_vec();
        reply[0] = 2;
        reply[3] = 0; // hops
        reply[8..10].fill(0); // seconds
        reply[16..20].fill(0); // no address is offered
        reply[20..24].copy_from_slice(&server.octets());
        reply[44..FILE_FIELD.end].fill(0);
        reply[FILE_FIELD][..file.len()].copy_from_slice(file.as_bytes());

        let mut put = |code: u8, value: &[u8]| reply.extend([code, value.len() as u8].iter().chain(value));
        // DHCPOFFER or DHCPACK.
        put(option::MESSAGE_TYPE, if self.step == Step::Discover { &[2] } else { &[5] });
        put(option::SERVER, &server.octets());
        put(option::VENDOR_CLASS, self.vendor_class.as_bytes());
        if let Some(id) = self.machine_id {
            put(option::MACHINE_ID, &[&[0], id.as_slice()].concat());
        }
        // Some UEFI firmware ignores an offer that has this option; without it, all of it asks again on BOOT_PORT.
        if self.firmware == Ok(Firmware::Bios) {
            put(option::VENDOR_SETTINGS, &SKIP_BOOT_MENU);
        }
        reply.push(option::END);
        reply.resize(reply.len().max(SHORTEST_REPLY), option::PAD);
        Some(reply)
    }
}

struct Options<'a>(Vec<(u8, &'a [u8])>);

impl<'a> Options<'a> {
    fn parse(mut rest: &'a [u8]) -> Result<Self, Malformed> {
        let mut options = Vec::new();
        loop {
            rest = match rest {
                [] | [option::END, ..] => return Ok(Self(options)),
                [option::PAD, after @ ..] => after,
                [code, length, after @ ..] => {
                    let (value, after) = after.split_at_checked(usize::from(*length)).ok_or(Malformed::CutOption)?;
                    options.push((*code, value));
                    after
                }
                [_] => return Err(Malformed::CutOption),
            };
        }
    }

    fn get(&self, code: u8) -> Option<&'a [u8]> {
        self.0.iter().find(|(known, _)| *known == code).map(|(_, value)| *value)
    }

    fn fixed<const N: usize>(&self, code: u8) -> Result<Option<[u8; N]>, Malformed> {
        self.get(code).map(|value| value.try_into().map_err(|_| Malformed::WrongLength(code))).transpose()
    }

    fn agent(&self, vendor_class: &str) -> Agent {
        // Some network cards carry an iPXE without HTTP, which needs a full one like any other ROM.
        let runs_scripts = match self.get(option::IPXE_FEATURES) {
            Some(features) => Options::parse(features).is_ok_and(|all| all.get(IPXE_SPEAKS_HTTP).is_some()),
            None => self.get(option::USER_CLASS).is_some_and(|class| class.ends_with(b"iPXE")),
        };
        match (runs_scripts, vendor_class) {
            (true, _) => Agent::Ipxe,
            (false, "HTTPClient") => Agent::HttpRom,
            (false, _) => Agent::PxeRom,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use dhcproto::v4::{DhcpOption, Message, MessageType, Opcode, OptionCode};
    use dhcproto::{Decodable, Decoder};

    use super::*;
    use crate::pxe::testing::mutations;

    const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
    const MAC: [u8; 6] = [0x52, 0x54, 0, 0, 0, 0x11];

    pub fn packet(mac: [u8; 6], options: &[(u8, &[u8])]) -> Vec<u8> {
        let mut packet = vec![0; 236];
        packet[..8].copy_from_slice(&[1, 1, 6, 0, 0xde, 0xad, 0xbe, 0xef]);
        packet[28..34].copy_from_slice(&mac);
        packet.extend(COOKIE);
        for (code, value) in options {
            packet.extend([*code, value.len() as u8].iter().chain(*value));
        }
        packet.push(option::END);
        packet
    }

    fn discover(architecture: u8, more: &[(u8, &[u8])]) -> Vec<u8> {
        let architecture = [0, architecture];
        let usual: [(u8, &[u8]); 3] = [(53, &[1]), (60, b"PXEClient:Arch:00000:UNDI:002001"), (93, &architecture)];
        packet(MAC, &[more, &usual].concat())
    }

    fn parsed(packet: &[u8]) -> Request {
        Request::parse(packet).unwrap().unwrap()
    }

    #[test]
    fn an_offer_names_the_file_and_gives_no_address() {
        let reply = parsed(&discover(0, &[])).reply(SERVER, "undionly.kpxe").unwrap();
        let offer = Message::decode(&mut Decoder::new(&reply)).unwrap();
        assert_eq!((offer.opcode(), offer.xid(), offer.chaddr()), (Opcode::BootReply, 0xdead_beef, &MAC[..]));
        assert_eq!((offer.yiaddr(), offer.siaddr()), (Ipv4Addr::UNSPECIFIED, SERVER));
        assert!(offer.fname().unwrap().starts_with(b"undionly.kpxe"));
        assert_eq!(offer.opts().msg_type(), Some(MessageType::Offer));
        assert_eq!(offer.opts().get(OptionCode::ServerIdentifier), Some(&DhcpOption::ServerIdentifier(SERVER)));
        let class = DhcpOption::ClassIdentifier(b"PXEClient".to_vec());
        assert_eq!(offer.opts().get(OptionCode::ClassIdentifier), Some(&class));
        assert!(offer.opts().get(OptionCode::VendorExtensions).is_some());
    }

    #[test]
    fn uefi_gets_an_acknowledgement_without_vendor_settings() {
        let reply = parsed(&discover(7, &[(53, &[3])])).reply(SERVER, "ipxe-amd64.efi").unwrap();
        let ack = Message::decode(&mut Decoder::new(&reply)).unwrap();
        assert_eq!(ack.opts().msg_type(), Some(MessageType::Ack));
        assert_eq!(ack.opts().get(OptionCode::VendorExtensions), None);
    }

    #[test]
    fn a_name_without_room_for_its_terminator_is_not_sent() {
        let request = parsed(&discover(0, &[]));
        assert!(request.reply(SERVER, &"a".repeat(127)).is_some());
        assert!(request.reply(SERVER, &"a".repeat(128)).is_none());
    }

    #[test]
    fn firmware_follows_the_architecture_type() {
        let (amd64, arm64) = (Ok(Firmware::Uefi(Arch::Amd64)), Ok(Firmware::Uefi(Arch::Arm64)));
        for (code, firmware) in [(0, Ok(Firmware::Bios)), (7, amd64), (9, amd64), (11, arm64), (6, Err(6))] {
            assert_eq!(parsed(&discover(code, &[])).firmware, firmware);
        }
    }

    #[test]
    fn only_an_ipxe_with_http_gets_a_script() {
        let agent = |more: &[(u8, &[u8])]| parsed(&discover(0, more)).agent;
        assert_eq!(agent(&[]), Agent::PxeRom);
        assert_eq!(agent(&[(60, b"HTTPClient:Arch:00016")]), Agent::HttpRom);
        assert_eq!(agent(&[(77, b"iPXE")]), Agent::Ipxe);
        assert_eq!(agent(&[(77, b"iPXE"), (175, &[21, 1, 1, 19, 1, 1])]), Agent::Ipxe);
        assert_eq!(agent(&[(77, b"iPXE"), (175, &[21, 1, 1])]), Agent::PxeRom);
    }

    #[test]
    fn the_machine_id_is_read_in_smbios_byte_order() {
        let id: Vec<u8> = (0..=16).collect();
        let uuid = parsed(&discover(0, &[(97, &id)])).identity().uuid.unwrap();
        assert_eq!(uuid, "04030201-0605-0807-090a-0b0c0d0e0f10");
        assert_eq!(parsed(&discover(0, &[(97, &[0; 17])])).identity().uuid, None);
    }

    #[test]
    fn ordinary_dhcp_is_none_of_our_business() {
        assert_eq!(Request::parse(&packet(MAC, &[(53, &[1]), (60, b"udhcp 1.35")])), Ok(None));
        assert_eq!(Request::parse(&discover(0, &[(53, &[7])])), Ok(None));
        let offer = parsed(&discover(0, &[])).reply(SERVER, "file").unwrap();
        assert_eq!(Request::parse(&offer), Ok(None));
    }

    #[test]
    fn malformed_messages_are_refused() {
        let whole = discover(0, &[]);
        let mut infiniband = whole.clone();
        infiniband[1] = 32;
        for (packet, why) in [
            (&whole[..100], Malformed::NotDhcp),
            (&[0xff; 300], Malformed::NotDhcp),
            (&whole[..whole.len() - 2], Malformed::CutOption),
            (&infiniband, Malformed::NotEthernet),
            (&discover(0, &[(93, &[0])]), Malformed::WrongLength(93)),
            (&discover(0, &[(97, &[0; 5])]), Malformed::WrongLength(97)),
            (&discover(0, &[(53, &[])]), Malformed::WrongLength(53)),
        ] {
            assert_eq!(Request::parse(packet), Err(why));
        }
    }

    #[test]
    fn whatever_is_answered_gets_a_well_formed_reply() {
        let sample = discover(7, &[(97, &[1; 17]), (77, b"iPXE"), (175, &[19, 1, 1])]);
        let (mut answered, mut refused) = (0, 0);
        for packet in mutations(&sample, 50_000) {
            match Request::parse(&packet) {
                Ok(Some(request)) => {
                    let reply = request.reply(SERVER, "file").unwrap();
                    assert_eq!((&reply[4..8], &reply[16..20]), (&packet[4..8], &[0; 4][..]));
                    assert_eq!(Options::parse(&reply[HEADER_LENGTH..]).unwrap().get(54), Some(&SERVER.octets()[..]));
                    answered += 1;
                }
                Ok(None) => {}
                Err(_) => refused += 1,
            }
        }
        assert!(answered > 5_000 && refused > 5_000, "{answered} answered, {refused} refused");
    }
}
