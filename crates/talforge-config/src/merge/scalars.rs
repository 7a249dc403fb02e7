//! Merges scalars.

use super::{Merged, Merger, Pair};
use crate::encode::Shaped;
use crate::pack::{Codec, Shape};
use crate::value::{Data, Value};
use crate::{Capability, go};

impl Merger<'_> {
    /// `zero_overwrites` is for a value behind a pointer, in the releases that honour a zero there.
    pub(super) fn scalar(&mut self, pair: Pair<'_>, zero_overwrites: bool) -> Merged {
        let is_zero = Shaped::new(pair.shape, pair.right).is_zero();
        let is_percent = |value: &Value| value.text().ends_with('%');
        match (pair.shape, pair.left, pair.right()) {
            // Until `ByteSize` got a `Merge` method, reflection met its unexported fields.
            (Shape::Codec(Codec::ByteSize), _, Some(_)) if !is_zero && !self.pack.has(Capability::MergeableSizes) => {
                Err(pair.refuse("this release takes a size only in the first document of a volume"))
            }
            (Shape::Codec(Codec::ByteSize), ..) if !self.pack.has(Capability::MergeableSizes) => pair.keep(),
            // Talos always takes a plain bool from the right, false included, and the `Merge` methods of the other two
            // copy the right side without looking at it. So a patch that omits one resets it.
            (Shape::Bool | Shape::Codec(Codec::Cel | Codec::ByteSize), ..) => self.erase(pair),
            (.., None) => self.ignore(pair, "null changes nothing"),
            // Byte slices are replaced, even by an empty one.
            (Shape::Codec(Codec::Base64 | Codec::Mac), ..) => pair.overwrite(),
            // Its Go struct has an unexported field, which reflection cannot set.
            (Shape::Codec(Codec::SizeCondition), ..) => {
                Err(pair.refuse("it can be set only once").help(self.delete_help()))
            }
            // To reflection a `url.URL` is a struct like any other, so an earlier path or query survives.
            (Shape::Codec(Codec::Url | Codec::Endpoint), Some(left), Some(right)) if !is_zero => {
                let [left_url, right_url] = [left, right].map(|url| go::url::parse(url.text()).unwrap_or_default());
                let merged = left_url.merged(right_url).ok_or_else(|| pair.refuse("both URLs have a user name"))?;
                self.url(pair, &merged.to_string(), right)
            }
            // Go's `Size` has a pointer for each form. The merge leaves both set, and bytes are printed first.
            (Shape::Codec(Codec::Size), Some(left), Some(right))
                if is_percent(right) && !is_percent(left) && pair.lost().is_some() =>
            {
                self.ignore(pair, "a percentage cannot replace a size in bytes")
            }
            (shape, ..) if is_zero && (!zero_overwrites || matches!(shape, Shape::Codec(Codec::Endpoint))) => {
                self.ignore(pair, "an empty or zero value replaces nothing")
            }
            _ => pair.overwrite(),
        }
    }

    /// Takes the merged URL, with a warning if it is not the one that the patch wrote.
    fn url(&mut self, pair: Pair<'_>, merged: &str, right: &Value) -> Merged {
        if merged != right.text() {
            self.ignore(pair, "it merges URLs part by part, so parts of the earlier one remain")?;
        }
        Ok(Some(right.with(Data::Text(merged.into())).replacing(pair.left)))
    }
}
