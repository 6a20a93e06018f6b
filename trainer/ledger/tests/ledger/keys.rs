//! Key files: what is read, what is refused, and how one is created.

use std::sync::Barrier;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rlvr_ledger::{PublicKey, SigningKey};
use tempfile::TempDir;

use crate::sample::check_error;

/// The first test key of RFC 8032, and the DER that RFC 8410 puts before each half.
const SECRET: &str = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
const PUBLIC: &str = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
const ED25519_PKCS8: &str = "302e020100300506032b657004220420";
const X25519_PKCS8: &str = "302e020100300506032b656e04220420";
const ED25519_SPKI: &str = "302a300506032b6570032100";

fn pem(label: &str, header: &str, key: &str) -> String {
    let body = BASE64_STANDARD.encode(hex::decode(format!("{header}{key}")).unwrap());
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn keys_load_however_they_were_saved() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("key.pem");
    let (private, public) = (pem("PRIVATE KEY", ED25519_PKCS8, SECRET), pem("PUBLIC KEY", ED25519_SPKI, PUBLIC));
    let savers: [fn(&str) -> String; 6] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.trim().into(),
        |text| text.replace('\n', " "),
        |text| text.replace('\n', "\n    "),
        |text| format!("Our key:\n\n{text}\nED25519 Private-Key:\n"),
    ];
    for save in savers {
        fs::write(&path, save(&private)).unwrap();
        let key = SigningKey::load(&path).unwrap().public();
        assert_eq!(key.to_pem(), public);
        fs::write(&path, save(&public.repeat(2))).unwrap();
        assert_eq!(PublicKey::load_all(&path).unwrap(), [key, key]);
    }
}

#[test]
fn what_is_not_a_key_is_named_and_kept() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("key.pem");
    check_error(SigningKey::load(&path), true, "cannot read the key");
    let private = pem("PRIVATE KEY", ED25519_PKCS8, SECRET);
    let cases = [
        (String::new(), "no PRIVATE KEY block"),
        (pem("PUBLIC KEY", ED25519_SPKI, PUBLIC), "this is a public key"),
        (pem("ENCRYPTED PRIVATE KEY", "", SECRET), "is encrypted"),
        (pem("OPENSSH PRIVATE KEY", "", SECRET), "OpenSSH"),
        (pem("PRIVATE KEY", X25519_PKCS8, SECRET), "not Ed25519"),
        (private[..60].into(), "damaged"),
        ("x".repeat(2 << 20), "too large"),
        (private.repeat(2), "more than one"),
    ];
    for (text, expected) in cases {
        fs::write(&path, &text).unwrap();
        check_error(SigningKey::load_or_create(&path), true, expected);
        check_error(SigningKey::create(&path), true, "never overwritten");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    check_error(PublicKey::load_all(&path), true, "this is a private key");
    check_error(SigningKey::load_or_create(&path.join("below-a-file.pem")), true, "cannot create the signing key");
}

#[test]
fn racing_creators_share_one_private_key_file() {
    let dir = TempDir::new().unwrap();
    let (path, start) = (dir.path().join("new/folder/key.pem"), Barrier::new(8));
    let race = || {
        start.wait();
        SigningKey::load_or_create(&path).unwrap()
    };
    let keys = thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap()));
    let stored = SigningKey::load(&path).unwrap().public();
    assert!(keys.iter().all(|key| key.public() == stored));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);

    let text = fs::read_to_string(&path).unwrap();
    let der = BASE64_STANDARD.decode(text.lines().nth(1).unwrap()).unwrap();
    assert_eq!(hex::encode(&der[..16]), ED25519_PKCS8);
    let shown = format!("{:?}", keys[0]);
    assert!(!shown.contains(&hex::encode(&der[16..])) && !shown.contains(&format!("{:?}", &der[16..])));
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o777, 0o600);
}
