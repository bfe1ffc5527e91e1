//! The hashes that an htpasswd file may have.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use podwire_model::http::options::{HashScheme, PasswordHash};
use sha_crypt::{PasswordHashRef, PasswordVerifier, ShaCrypt};
use sha1::Sha1;
use subtle::ConstantTimeEq;

/// May take a second.
pub(super) fn verify(hash: &PasswordHash, password: &[u8]) -> bool {
    let text = hash.text.as_str();
    let same = |a: &[u8], b: &[u8]| bool::from(a.ct_eq(b));
    let unlabelled = || text.split_once('}').map(|(_, rest)| rest);
    let verdict = || match hash.scheme {
        HashScheme::Bcrypt => bcrypt::verify(password, text).ok(),
        HashScheme::ShaCrypt => {
            Some(ShaCrypt::default().verify_password(password, PasswordHashRef::new(text).ok()?).is_ok())
        }
        HashScheme::Md5Crypt => {
            let (setting, sum) = text.rsplit_once('$')?;
            let (magic, salt) = setting.split_at(setting.rfind('$')? + 1);
            Some(same(&md5_crypt(password, magic.as_bytes(), salt.as_bytes()), sum.as_bytes()))
        }
        HashScheme::Sha1 => {
            let decoded = BASE64_STANDARD.decode(unlabelled()?).ok()?;
            let (sum, salt) = decoded.split_at_checked(20)?;
            Some(same(&Sha1::new_with_prefix(password).chain_update(salt).finalize(), sum))
        }
        HashScheme::Plain => Some(same(unlabelled()?.as_bytes(), password)),
    };
    verdict().unwrap_or(false)
}

/// FreeBSD's MD5 crypt. Apache's differs only in `magic`.
fn md5_crypt(password: &[u8], magic: &[u8], salt: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];

    let filler = Md5::digest([password, salt, password].concat());
    let mut first = [password, magic, salt].concat();
    first.extend(filler.iter().cycle().take(password.len()));
    let halvings = (0..usize::BITS).map(|shift| password.len() >> shift).take_while(|&rest| rest > 0);
    first.extend(halvings.map(|rest| if rest % 2 == 1 { 0 } else { password[0] }));

    let sum = (0..1000).fold(Md5::digest(first), |sum, round| {
        let (head, tail) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let [salt, password] =
            [(salt, 3), (password, 7)].map(|(it, n)| if round % n == 0 { &[][..] } else { it });
        Md5::digest([head, salt, password, tail].concat())
    });
    let digits = ORDER.iter().flat_map(|group| {
        let bits = group.iter().fold(0, |bits, &at| bits << 8 | usize::from(sum[at]));
        (0..=group.len()).map(move |digit| DIGITS[bits >> (6 * digit) & 63])
    });
    digits.collect()
}
