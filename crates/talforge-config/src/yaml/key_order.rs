//! The order in which go-yaml prints the keys of a map.

use std::cmp::Ordering;

/// Like bytewise order, but runs of digits compare by value, so that `k9` precedes `k10`.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    let Some(((offset, a), b)) = left.char_indices().zip(right.chars()).find(|((_, a), b)| a != b) else {
        return left.len().cmp(&right.len());
    };
    let shared_digits = left[..offset].trim_end_matches(|c: char| c.is_ascii_digit()).len()..offset;
    match (a.is_alphabetic(), b.is_alphabetic()) {
        (true, true) => a.cmp(&b),
        (false, false) => {
            let continues_a_number = (a == '0' || b == '0') && left[shared_digits].contains(|digit| digit != '0');
            let run = |key: &str| {
                let digits = key[offset..].bytes().take_while(u8::is_ascii_digit);
                digits.fold((i64::from(continues_a_number), 0), |(value, length), digit| {
                    (value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), length + 1)
                })
            };
            run(left).cmp(&run(right)).then(a.cmp(&b))
        }
        (a_is_letter, _) if a_is_letter == shared_digits.is_empty() => Ordering::Greater,
        _ => Ordering::Less,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_talosctl_prints_them() {
        let keys: Vec<_> = "_u 9 10 A B a a-b a.b a/b a_b a1 a1b a1- a01 a001 a2 a10 a10b aB ab".split(' ').collect();
        for pair in keys.windows(2) {
            assert_eq!(natural_order(pair[0], pair[1]), Ordering::Less, "{pair:?}");
            assert_eq!(natural_order(pair[1], pair[0]), Ordering::Greater, "{pair:?}");
        }
    }
}
