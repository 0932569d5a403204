//! Sorts a symbol table's entries. Unoptimised, the standard sort would take two fifths of a report's time.

const DIGIT_BITS: u32 = 11;
const DIGITS: usize = 1 << DIGIT_BITS;

/// Sorts by the high 32 bits. Entries that agree in those keep their order.
pub(super) fn sort_by_high_half(entries: &mut Vec<u64>) {
    let mut sorted = vec![0; entries.len()];
    for shift in (u32::BITS..u64::BITS).step_by(DIGIT_BITS as usize) {
        sort_by_digit(entries, shift, &mut sorted);
        std::mem::swap(entries, &mut sorted);
    }
}

/// The loops are plain, since iterators are calls when unoptimised.
fn sort_by_digit(entries: &[u64], shift: u32, sorted: &mut [u64]) {
    let mut places = vec![0; DIGITS];
    let (places, mut at) = (places.as_mut_slice(), 0);
    while at < entries.len() {
        places[(entries[at] >> shift) as usize % DIGITS] += 1;
        at += 1;
    }
    let mut start = 0;
    for place in places.iter_mut() {
        start += std::mem::replace(place, start);
    }
    at = 0;
    while at < entries.len() {
        let place = &mut places[(entries[at] >> shift) as usize % DIGITS];
        sorted[*place] = entries[at];
        *place += 1;
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(3);
        for count in [0, 1, 5000] {
            let mut entries =
                Vec::from_iter((0..count).map(|_| random.u64(..) >> random.u32(..32)));
            let mut expected = entries.clone();
            expected.sort_by_key(|entry| entry >> 32);
            sort_by_high_half(&mut entries);
            assert_eq!(entries, expected);
        }
    }
}
