//! Normalises text: removes the byte order mark, and turns CR and CRLF into LF. A file then compares equal to a copy
//! whose line ends a transfer has changed.

use memchr::memchr;

use super::lines::bom_length;

/// Normalises one text, which arrives in pieces.
#[derive(Default)]
pub struct LineEnds {
    last_byte: Option<u8>,
    unified: Vec<u8>,
}

impl LineEnds {
    /// Normalises the next piece. Returns `None` if the piece needs no change.
    pub fn unify(&mut self, piece: &[u8]) -> Option<&[u8]> {
        let skipped = match self.last_byte {
            None => bom_length(piece),
            Some(b'\r') => usize::from(piece.starts_with(b"\n")),
            Some(_) => 0,
        };
        self.last_byte = piece.last().copied().or(self.last_byte);
        let mut rest = &piece[skipped..];
        if skipped == 0 && memchr(b'\r', rest).is_none() {
            return None;
        }
        self.unified.clear();
        while let Some(end) = memchr(b'\r', rest) {
            self.unified.extend_from_slice(&rest[..end]);
            self.unified.push(b'\n');
            rest = &rest[end + 1..];
            rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        self.unified.extend_from_slice(rest);
        Some(&self.unified)
    }

    /// Whether the text so far ends within a line.
    pub fn is_line_open(&self) -> bool {
        self.last_byte.is_some_and(|byte| !b"\r\n".contains(&byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_does_not_depend_on_the_pieces() {
        let text = b"\xef\xbb\xbfa\r\nb\rc\n\r\n\r\rd";
        for size in 3..=text.len() {
            let mut ends = LineEnds::default();
            let pieces = Vec::from_iter(text.chunks(size).map(|piece| ends.unify(piece).unwrap_or(piece).to_vec()));
            assert_eq!(pieces.concat(), b"a\nb\nc\n\n\n\nd", "{size}");
            assert!(ends.is_line_open());
        }
    }
}
