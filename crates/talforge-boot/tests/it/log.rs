//! What the log says of the calls to a factory.

use std::fs::{self, File};
use std::time::Duration;

use talforge_boot::simulated::{Behaviour, Fault};
use talforge_boot::{Asset, Image};
use talforge_config::Platform;
use tracing::Level;

use crate::site::Site;

#[tokio::test]
async fn each_call_is_logged_without_credentials_or_the_target_of_a_redirect() {
    let authorization = Some("Basic bWU6czNjcmV0".into());
    let site = Site::with(Behaviour { redirects: true, authorization, ..Behaviour::default() });
    // A subscriber for this thread alone would miss the events that another test's thread comes to first.
    let log = File::create(site.path("log")).unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time().with_writer(log).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();

    let factory = site.factory.url().replace("//", "//me:s3cret@").parse().unwrap();
    let image = Image { factory, ..site.image(Platform::Metal) };
    site.factory.fail(Fault::Status(503));
    site.store().fetch(&image, Asset::Kernel).await.unwrap();
    site.factory.fail(Fault::Slow(Duration::from_secs(60)));
    let hasty = site
        .store_with(|options| (options.patience.build, options.patience.attempts) = (Duration::from_millis(100), 1));
    hasty.fetch(&image, Asset::Cmdline).await.unwrap_err();

    let log = fs::read_to_string(site.path("log")).unwrap();
    let ours = log.lines().filter(|line| line.contains("talforge_boot"));
    for secret in ["s3cret", "bWU6", "presigned"] {
        assert!(!ours.clone().any(|line| line.contains(secret)), "{log}");
    }
    let calls = ours.filter(|line| line.contains(&format!("{}/", site.factory.url())));
    let calls: Vec<_> = calls.map(|line| line.rsplit_once(" (").unwrap().0.trim()).collect();
    insta::assert_snapshot!(site.tidy(calls.join("\n")), @"
    INFO talforge_boot::http: http://FACTORY/schematics POST: status 201
    INFO talforge_boot::http: http://FACTORY/versions GET: status 200
    INFO talforge_boot::http: http://FACTORY/image/37656798/v1.14.1/kernel-amd64 GET: status 503
    INFO talforge_boot::http: http://FACTORY/image/37656798/v1.14.1/kernel-amd64 GET: status 200
    INFO talforge_boot::http: http://FACTORY/image/37656798/v1.14.1/kernel-amd64.sha256 GET: status 402
    INFO talforge_boot::http: http://FACTORY/schematics POST: status 201
    INFO talforge_boot::http: http://FACTORY/versions GET: status 200
    INFO talforge_boot::http: http://FACTORY/image/37656798/v1.14.1/cmdline-metal-amd64 GET: it sent nothing for 100ms
    ");
}
