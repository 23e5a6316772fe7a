//! A format of the user's, whose entries get the same checks as any other's.

use crate::samples::loaded;
use crate::{Folder, holding, names};
use gangway::{ByteSize, DType, Result};
use gangway_params::{
    CheckpointError, CheckpointFile, Encoding, Entry, Format, FormatName, Formats, Header,
    async_trait,
};
use rstest::rstest;
use std::num::NonZeroUsize;

const FILE: &[u8] = b"{OWN\x00\x01\x02\x03\x04\x05";

/// It gives these entries for any file that starts as [`FILE`] does.
struct Own(Vec<Entry>);

#[async_trait]
impl Format for Own {
    fn name(&self) -> FormatName {
        FormatName::new("own")
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        prefix.starts_with(b"{OWN")
    }

    fn extensions(&self) -> &[&str] {
        &["own"]
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        let mut header = Header::new(self.0.clone());
        header.metadata.insert("data".into(), file.read(4..10).await?.into());
        Ok(header)
    }
}

fn encoding() -> Encoding {
    Encoding::new("Q", NonZeroUsize::new(8).unwrap(), ByteSize::new(3))
}

#[test]
fn its_files_are_found_and_loaded() {
    let formats = Formats::new().with(Own(vec![
        Entry::new("plain", DType::U8, [2, 1, 3], 4).strides([3, 99, 1]),
        Entry::new("transposed", DType::U8, [3, 2], 4).strides([1, 3]),
        Entry::new("unaligned", DType::U16, [1], 5),
        Entry::new("empty", DType::F32, [0], u64::MAX),
        Entry::quantized("blocks", encoding(), [2, 8], 4),
    ]));
    let folder = Folder::new();
    folder.write("weights.own", FILE);
    let checkpoint = formats.open(folder.path()).unwrap();
    let expected = [
        ("blocks", "U8 [2, 3] 000102030405 Q [2, 8]"),
        ("empty", "F32 [0] "),
        ("plain", "U8 [2, 1, 3] 000102030405"),
        ("transposed", "U8 [3, 2] 000301040205"),
        ("unaligned", "U16 [1] 0102"),
    ];
    assert_eq!(loaded(&checkpoint), expected.map(|(name, it)| (name.into(), it.into())).into());
    assert_eq!(Vec::from_iter(checkpoint.formats()), [FormatName::new("own")]);
    assert_eq!(checkpoint.typed_metadata()["data"], FILE[4..].to_vec().into());
    assert!(checkpoint.get("plain").unwrap().strides().is_none());

    folder.write("model.safetensors", holding(&["preferred"]));
    assert_eq!(names(&formats.open(folder.path()).unwrap()), ["preferred"]);
}

#[rstest]
#[case::read_past_the_end(&FILE[..9], Entry::new("w", DType::U8, [1], 0), "needs at least 10")]
#[case::past_the_end(FILE, Entry::new("w", DType::U8, [7], 4), "for tensor `w`")]
#[case::far(FILE, Entry::new("w", DType::U8, [7], u64::MAX), "truncated")]
#[case::stride(FILE, Entry::new("w", DType::U8, [2], 4).strides([6]), "truncated")]
#[case::half_a_byte(FILE, Entry::new("w", DType::F4, [3], 4), "not whole bytes")]
#[case::narrow_strides(FILE, Entry::new("w", DType::F4, [2], 4).strides([2]), "has strides")]
#[case::block_strides(FILE, Entry::quantized("w", encoding(), [8], 4).strides([2]), "has strides")]
fn a_bad_entry_is_refused(#[case] contents: &[u8], #[case] entry: Entry, #[case] cause: &str) {
    let folder = Folder::new();
    let path = folder.write("weights", contents);
    let error = Formats::new().with(Own(vec![entry])).open(&path).unwrap_err();
    assert_eq!(error.detail::<CheckpointError>().unwrap().path, path);
    assert!(error.to_string().contains(cause), "{error}");
}
