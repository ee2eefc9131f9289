//! Every decoder on damaged input. The feeds and their seeds are the fuzzer's too.

use super::*;

fn damage(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = seed[..seed.len().min(3000)].to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, from) = (random.usize(..=input.len()), random.usize(..seed.len()));
        let end = input.len().min(at + random.usize(..4));
        match random.u8(..8) {
            0 => input.truncate(at),
            1 | 2 => drop(input.splice(at..end, seed[from..].iter().copied().take(random.usize(..12)))),
            3 => drop(input.splice(at..end, random.choice(*b"\0\x1f\x7f\x80\x84\xff\r\n\"\\"))),
            _ => input.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    input
}

/// [`decode`] checks the rest: that each record has a row and a number, and would be read the same in a replay.
#[test]
fn no_input_makes_a_decoder_panic_or_lose_track() {
    let paths = std::fs::read_dir(format!("{FIXTURES}/feeds")).unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> = paths.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).collect();
    assert!(sources.len() >= 12);
    for path in sources {
        let (feed, seed) = (
            feed(&std::fs::read_to_string(&path).unwrap()).unwrap(),
            std::fs::read(path.with_extension("seed")).unwrap(),
        );
        let sound = decode(&feed, &seed, Compression::None).unwrap();
        assert!(sound.len() >= 2 && !sound.iter().any(|line| line.starts_with("line ")), "{path:?}: {sound:?}");
        let mut random = fastrand::Rng::with_seed(1);
        let unharmed = (0..500).filter(|_| {
            decode(&feed, &damage(&seed, &mut random), Compression::None).is_ok_and(|lines| lines == sound)
        });
        assert!(unharmed.count() < 400, "{path:?}: damage must show");
    }
}
