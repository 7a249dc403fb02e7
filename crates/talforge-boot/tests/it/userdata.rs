//! User data in each platform's form, read back as Talos reads it.

use std::io::Read;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use talforge_boot::seed::Identity;
use talforge_boot::userdata::{Join, UserData, pointer};
use talforge_config::{Platform, Source};

fn machine() -> Identity {
    Identity { hostname: Some("cp-1".into()), instance_id: Some("i-1".into()) }
}

fn data(platform: Platform, config: &str) -> UserData {
    UserData { talos: "v1.14.1".parse().ok(), machine: machine(), ..UserData::new(platform, config.into()) }
}

fn with_network(platform: Platform, text: &str) -> UserData {
    UserData { network: Some(Source::new("network", text)), ..data(platform, "a: b\n") }
}

/// Undoes base64 and gzip, and says which it found.
fn unwrap(mut bytes: Vec<u8>) -> (String, String) {
    let mut layers = String::new();
    if let Ok(decoded) = STANDARD.decode(&bytes) {
        (bytes, layers) = (decoded, "base64 ".into());
    }
    let mut text = String::new();
    match flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text) {
        Ok(_) => (text, layers + "gzip"),
        Err(_) => (String::from_utf8(bytes).unwrap(), layers + "text"),
    }
}

#[test]
fn each_platform_gets_its_form_and_is_compressed_only_where_that_works() {
    let form = |platform, config: &str| match data(platform, config).for_provider().map(unwrap) {
        Ok((text, layers)) if text == config => layers,
        Ok(_) => panic!("{platform} changed the config"),
        Err(_) => "refused".into(),
    };
    let large = "key: value\n".repeat(30_000);
    let row = |platform| format!("{platform:14} {:12} {}\n", form(platform, "a: b\n"), form(platform, &large));
    insta::assert_snapshot!(Platform::ALL.map(row).concat(), @"
    metal          text         text
    aws            text         gzip
    azure          text         refused
    gcp            text         refused
    digital-ocean  text         refused
    openstack      text         gzip
    vmware         base64 text  base64 gzip
    nocloud        text         text
    hcloud         text         base64 gzip
    oracle         text         gzip
    scaleway       text         text
    vultr          text         text
    upcloud        text         text
    akamai         base64 text  base64 gzip
    equinixMetal   text         text
    exoscale       text         text
    opennebula     base64 text  base64 text
    cloudstack     base64 text  base64 gzip
    alibabacloud   base64 text  refused
    ");
    let old = UserData { talos: "v1.8.1".parse().ok(), ..data(Platform::Hcloud, &large) };
    assert!(old.for_provider().is_err());
}

#[test]
fn limits_are_exact() {
    let limits = [
        (Platform::Aws, 16_384),
        (Platform::Azure, 65_535),
        (Platform::Openstack, 49_149),
        (Platform::DigitalOcean, 65_536),
    ];
    for (platform, limit) in limits {
        let plain = |size| data(platform, &"#".repeat(size)).for_provider().is_ok_and(|bytes| bytes.len() == size);
        assert!(plain(limit) && !plain(limit + 1), "{platform}");
    }
}

#[test]
fn azure_gets_what_its_tool_would_spoil_only_through_its_api() {
    let configs = ["key: value\n".repeat(30_000), "name: caf\u{e9}\n".to_owned()];
    for config in &configs {
        assert_eq!(&unwrap(data(Platform::Azure, config).for_api().unwrap().into()).0, config);
    }
    let errors = configs.map(|config| data(Platform::Azure, &config).for_provider().unwrap_err().to_string());
    insta::assert_snapshot!(errors.join("\n"), @"
    the config fits only in gzip, which azure's command line tool cannot carry
      help: give --format base64 to the API, a template or Terraform
    the config holds more than ASCII, which azure's command line tool cannot carry
      help: give --format base64 to the API, a template or Terraform
    ");
}

#[test]
fn akamai_is_compressed_above_16_kib() {
    let form = |size| unwrap(data(Platform::Akamai, &"#".repeat(size)).for_provider().unwrap()).1;
    assert_eq!([form(16_384), form(16_385)], ["base64 text", "base64 gzip"]);
}

#[test]
fn vmware_metadata_has_a_network_and_is_never_compressed() {
    let metadata = |data: UserData| {
        let (guestinfo, xml) = (data.guestinfo().unwrap(), data.ovf_environment().unwrap());
        let value = guestinfo.lines().find_map(|line| line.strip_prefix("guestinfo.metadata=")).unwrap();
        assert!(xml.contains(&format!(r#"<Property oe:key="metadata" oe:value="{value}"/>"#)));
        String::from_utf8(STANDARD.decode(value).unwrap()).unwrap()
    };
    insta::assert_snapshot!(metadata(data(Platform::Vmware, &"key: value\n".repeat(30_000))), @"
    instance-id: i-1
    local-hostname: cp-1
    network:
      version: 2
    ");
    insta::assert_snapshot!(metadata(with_network(Platform::Vmware, "network: {version: 2, ethernets: {eth0: {dhcp4: true}}}")), @"
    instance-id: i-1
    local-hostname: cp-1
    network:
      version: 2
      ethernets:
        eth0:
          dhcp4: true
    ");
}

#[test]
fn a_network_file_passes_through_or_is_refused() {
    let netplan = "# mine\nnetwork: {version: 2}\n";
    let volume = with_network(Platform::Nocloud, netplan).volume().unwrap();
    assert_eq!(volume.file("network-config"), Some(netplan.as_bytes()));
    let errors = [
        UserData { talos: "v1.8.0".parse().ok(), ..with_network(Platform::Nocloud, netplan) }.volume().err(),
        with_network(Platform::Nocloud, "").volume().err(),
        with_network(Platform::Nocloud, "ethernets: {}").volume().err(),
        with_network(Platform::Openstack, netplan).volume().err(),
        with_network(Platform::Vmware, "version: 1").guestinfo().err(),
        with_network(Platform::Nocloud, netplan).for_provider().err(),
        with_network(Platform::Metal, netplan).volume().err(),
        data(Platform::Azure, "").volume().err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap().to_string()).join("\n"), @"
    network:2: Talos v1.8.0 does not look under `network`
      help: move its content to the top of the file
    network: a network file is one YAML map
    network:1: Talos needs `version: 1` or `version: 2` in this file
    network:1: OpenStack's network file must be a JSON object
      help: it becomes openstack/latest/network_data.json
    network:1: Talos needs `version: 2` in this file
    this form of user data cannot carry network
      help: write a seed: give --out a name that ends in .iso, .img or /
    this form of user data cannot carry network
      help: only nocloud, openstack and vmware have a network file; set the network in a fragment
    Talos does not read a seed volume on azure
      help: metal, nocloud and openstack do
    ");
}

#[test]
fn a_pointer_is_one_that_talos_can_follow() {
    let urls = [
        (Platform::Metal, "https://configs.example.com/get?mac=${MAC}&uuid="),
        (Platform::Metal, "https://configs.example.com/${mac}.yaml"),
        (Platform::Metal, "https://configs.example.com/?id=${name}"),
        (Platform::Metal, "https://configs.example.com/ init=/bin/sh"),
        (Platform::Nocloud, "http://10.0.0.1/cp-1"),
        (Platform::Nocloud, "http://10.0.0.1/a;h=other"),
        (Platform::Nocloud, "tftp://10.0.0.1/"),
        (Platform::Aws, "http://10.0.0.1/"),
    ];
    let results = urls.map(|(platform, url)| {
        pointer(platform, None, &machine(), url).unwrap_or_else(|error| format!("error: {error}"))
    });
    insta::assert_snapshot!(results.join("\n"), @"
    talos.config=https://configs.example.com/get?mac=${MAC}&uuid=
    error: Talos fills in variables only in the URL's query
      help: write it as `config?mac=${mac}`
    error: Talos has no URL variable `name`
      help: it has uuid, serial, mac, hostname, code
    error: the URL holds a space, a quote or another character that must be percent-encoded
    ds=nocloud-net;s=http://10.0.0.1/cp-1/;h=cp-1;i=i-1
    error: the URL of a nocloud folder cannot hold `;`, a query or a variable
    error: expected a valid URL that starts with http:// or https://
    error: Talos takes no config URL on aws
      help: metal and nocloud do
    ");
    let takes_code =
        |talos: &str| pointer(Platform::Metal, talos.parse().ok().as_ref(), &machine(), "http://a/?c=${code}").is_ok();
    assert!(!takes_code("v1.3.7") && takes_code("v1.4.0"));
}

#[test]
fn a_join_url_gives_three_documents_or_three_arguments_and_no_error_shows_it() {
    let join =
        Join::new("grpc://omni.example.com:8090?jointoken=s3cret&grpc_tunnel=true", 8091, Join::LOGS_PORT).unwrap();
    insta::assert_snapshot!(join.config(None).unwrap() + &join.kernel_args(), @"
    apiVersion: v1alpha1
    kind: SideroLinkConfig
    apiUrl: grpc://omni.example.com:8090?jointoken=s3cret&grpc_tunnel=true
    ---
    apiVersion: v1alpha1
    kind: EventSinkConfig
    endpoint: '[fdae:41e4:649b:9303::1]:8091'
    ---
    apiVersion: v1alpha1
    kind: KmsgLogConfig
    name: omni-kmsg
    url: tcp://[fdae:41e4:649b:9303::1]:8092
    siderolink.api=grpc://omni.example.com:8090?jointoken=s3cret&grpc_tunnel=true talos.events.sink=[fdae:41e4:649b:9303::1]:8091 talos.logging.kernel=tcp://[fdae:41e4:649b:9303::1]:8092
    ");
    assert!(join.config("v1.4.8".parse().ok().as_ref()).is_err());
    for url in [
        "http://omni?jointoken=s3cret",
        "https://omni/a?jointoken=s3cret",
        "https://omni?jointoken=s3cret\nb: c",
        "s3cret",
        "grpc://",
    ] {
        assert!(!Join::new(url, 1, 1).err().unwrap().to_string().contains("s3cret"), "{url}");
    }
}
