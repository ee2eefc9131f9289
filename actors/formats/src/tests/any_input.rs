//! Runs every decoder on damaged input. The fuzzer uses the same sources and seeds.

use super::*;

fn damage(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = seed[..seed.len().min(3000)].to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=input.len());
        let from = random.usize(..seed.len());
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

fn sources() -> impl Iterator<Item = (std::path::PathBuf, DecodingConfig, Vec<u8>)> {
    let paths = std::fs::read_dir(format!("{FIXTURES}/feeds")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).map(|path| {
        let decoding = decoding(&std::fs::read_to_string(&path).unwrap());
        let seed = std::fs::read(path.with_extension("seed"));
        (path, decoding.unwrap(), seed.unwrap())
    })
}

/// [`decode`] checks the rest: that each record has a row and a number, and would be read the same in a replay.
#[test]
fn no_input_makes_a_decoder_panic_or_lose_track() {
    assert!(sources().count() >= 13);
    for (path, decoding, seed) in sources() {
        let sound = decode(&decoding, &seed, Compression::None).unwrap();
        assert!(sound.len() >= 2 && !sound.iter().any(|line| line.starts_with("line ")), "{path:?}: {sound:?}");
        let mut random = fastrand::Rng::with_seed(1);
        let unharmed = (0..500).filter(|_| {
            decode(&decoding, &damage(&seed, &mut random), Compression::None).is_ok_and(|lines| lines == sound)
        });
        assert!(unharmed.count() < 400, "{path:?}: damage must show");
    }
}

#[test]
fn a_batch_that_is_parsed_without_its_reader_has_the_same_records() {
    let mut detached = 0;
    for (path, decoding, seed) in sources() {
        let mut read = |input: &[u8], detaches: bool| {
            let mut reader = BatchReader::new(input, Compression::None, &decoding).ok()?;
            let mut records = Vec::new();
            while let Some(batch) = reader.next_framed().ok()? {
                let decoded = match if detaches { reader.detach(batch) } else { Err(Box::new(batch)) } {
                    Ok(batch) => {
                        let (decoded, findings) = batch.parse(&decoding);
                        reader.note(findings);
                        detached += 1;
                        decoded
                    }
                    Err(batch) => reader.parse(*batch),
                };
                records.extend(shown(&decoding, &decoded));
            }
            Some((records, reader.finish().map_err(|error| error.to_string()), reader.unknown_tags()))
        };
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..60 {
            let input = if round == 0 { seed.clone() } else { damage(&seed, &mut random) };
            assert_eq!(read(&input, true), read(&input, false), "{path:?}: {:?}", String::from_utf8_lossy(&input));
        }
    }
    assert!(detached > 300, "{detached}");
}

/// Frames the input in pieces of random length, as the reader of a stream does.
fn frame_in_pieces(
    decoding: &DecodingConfig,
    mut input: &[u8],
    random: &mut fastrand::Rng,
) -> Option<Vec<Option<String>>> {
    let mut framer = Framer::new(decoding, MAX_RECORD_BYTES);
    let mut parts = Vec::new();
    while !input.is_empty() {
        let longest = if random.bool() { 3 } else { 200 };
        let piece = input.split_off(..random.usize(1..=longest).min(input.len())).unwrap();
        framer.push(piece, Continuation::More, &mut parts).ok()?;
    }
    framer.push(&[], Continuation::End, &mut parts).ok()?;
    Some(
        parts
            .iter()
            .flat_map(|part| shown(decoding, &decoding.decode_framed(&[part], 0, None)))
            .map(Result::ok)
            .collect(),
    )
}

#[test]
fn a_stream_has_the_records_of_a_file_wherever_it_is_cut() {
    let mut tried = 0;
    let can_stream = |decoding: &DecodingConfig| {
        decoding.header().or(decoding.trailer()).is_none() && decoding.format().whole_file_feature().is_none()
    };
    for (path, decoding, seed) in sources().filter(|(_, decoding, _)| can_stream(decoding)) {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..200 {
            let input = if round < 20 { seed.clone() } else { damage(&seed, &mut random) };
            let Ok(lines) = decode(&decoding, &input, Compression::None) else { continue };
            // A joined line is recognised by the other lines of its batch, and a piece has fewer of those.
            if lines.iter().any(|line| line.contains("have run together")) {
                continue;
            }
            let records = lines.into_iter().filter(|line| !line.ends_with(" unknown"));
            let expected = Vec::from_iter(records.map(|line| (!line.starts_with("line ")).then_some(line)));
            assert_eq!(
                frame_in_pieces(&decoding, &input, &mut random),
                Some(expected),
                "{path:?}: {:?}",
                String::from_utf8_lossy(&input)
            );
            tried += 1;
        }
    }
    assert!(tried > 1000, "{tried}");
}
