use std::mem::forget;

use super::*;

const KINDS: [DynamicKind; 3] = [DynamicKind::Posix, DynamicKind::Sysv, DynamicKind::Mmap];

/// The object behind a segment that this process made with an empty payload.
fn object(dir: &Path, kind: DynamicKind, id: DsmId) -> Object<'_> {
    Object { kind, dir, id, creator: process::id(), bytes: size_of::<Words>() }
}

#[test]
fn a_segment_is_shared_by_id_and_goes_with_its_last_reference() {
    for kind in KINDS {
        let dir = tempfile::tempdir().unwrap();
        let segments = DynamicSegments::open(dir.path(), kind).unwrap();
        let large = segments.create(&[7; 100_000]).unwrap();
        assert_eq!(segments.attach(large.id()).unwrap().unwrap().payload(), [7; 100_000]);

        let first = segments.create(b"").unwrap();
        let id = first.id();
        let second = segments.attach(id).unwrap().unwrap();
        first.words()[3].store(42, SeqCst);
        drop(first);
        assert_eq!(second.words()[3].load(SeqCst), 42);
        assert!(object(dir.path(), kind, id).open().is_ok());
        drop(second);
        assert!(object(dir.path(), kind, id).open().is_err());
        assert!(segments.attach(id).unwrap().is_none());
    }
}

#[test]
fn a_full_control_segment_refuses_until_an_entry_is_free() {
    let dir = tempfile::tempdir().unwrap();
    let segments = DynamicSegments::open(dir.path(), DynamicKind::Posix).unwrap();
    let mut all: Vec<_> = (0..MAX_SEGMENTS).map(|_| segments.create(b"").unwrap()).collect();
    assert!(segments.create(b"").is_err());
    all.pop();
    assert!(segments.create(b"").is_ok());
}

#[test]
fn leftovers_are_removed_from_their_own_directory_and_not_from_a_copy() {
    for kind in KINDS {
        let [dir, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let killed = DynamicSegments::open(dir.path(), kind).unwrap();
        let segment = killed.create(b"").unwrap();
        let left = object(dir.path(), kind, segment.id());
        forget(segment);
        forget(killed);

        fs::copy(dir.path().join(CONTROL_FILE), copy.path().join(CONTROL_FILE)).unwrap();
        drop(DynamicSegments::open(copy.path(), kind).unwrap());
        assert!(left.open().is_ok());
        // The setting may have changed between the two starts.
        let _next = DynamicSegments::open(dir.path(), DynamicKind::Posix).unwrap();
        assert!(left.open().is_err());
    }
}

#[test]
fn a_system_v_key_that_another_process_has_taken_is_left_alone() {
    let theirs = object(Path::new(""), DynamicKind::Sysv, DsmId::random().unwrap());
    theirs.create().unwrap();
    let stale = Object { creator: theirs.creator + 1, ..theirs };
    assert!(stale.create().is_err());
    stale.remove();
    assert!(theirs.open().is_ok());
    theirs.remove();
}
