//! Finds the rows in which two versions differ. Each layer is sorted by identity already, so one merge is enough.

use millrace_checkpoint::StoreError;

use crate::Version;
use crate::sort::merge_numbered;
use crate::table::ROWS;

/// The row that the earlier and the later version have for one identity. Each is encoded as a key of all its columns.
pub type RowPair<'a> = [Option<&'a [u8]>; 2];

impl Version {
    /// Whether [`Self::pair_rows`] can compare the two. It cannot after an edit of the segment's columns or key.
    pub fn is_comparable_to(&self, earlier: &Self) -> bool {
        self.layout.has_rows_like(&earlier.layout)
    }

    /// Visits each identity that either version has, in order.
    pub fn pair_rows<E: From<StoreError>>(
        &self,
        earlier: &Self,
        mut visit: impl FnMut(RowPair) -> Result<(), E>,
    ) -> Result<(), E> {
        let versions = [earlier, self];
        let has_layer = |version: &Self, id: u64| version.layers.iter().any(|layer| layer.id == id);
        let own = self.layers.iter().filter(|layer| !has_layer(earlier, layer.id));
        let layers = Vec::from_iter(earlier.layers.iter().chain(own));
        let owners = Vec::from_iter(layers.iter().map(|layer| versions.map(|version| has_layer(version, layer.id))));
        let mut identity = Vec::new();
        // An encoded row is never empty.
        let mut rows = [Vec::new(), Vec::new()];
        let mut finish = |rows: &mut [Vec<u8>; 2]| {
            let pair = rows.each_ref().map(|row| Some(&row[..]).filter(|row| !row.is_empty()));
            let visited = if pair == [None, None] { Ok(()) } else { visit(pair) };
            rows.iter_mut().for_each(Vec::clear);
            visited
        };
        merge_numbered(layers.iter().map(|layer| layer.tables[ROWS].blocks()).collect(), |layer, item| {
            if item.low != identity {
                finish(&mut rows)?;
                item.low.clone_into(&mut identity);
            }
            for (at, version) in versions.iter().enumerate() {
                if owners[layer][at] && !version.removed.contains(item.id) {
                    item.values.clone_into(&mut rows[at]);
                }
            }
            Ok::<_, E>(())
        })?;
        finish(&mut rows)
    }
}
