use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ryarn_common::mib;
use tar::EntryType;
use zip::write::SimpleFileOptions;

use super::*;
use crate::files::names_in;

#[derive(Clone, Copy)]
enum Item<'a> {
    File(&'a str, u32, &'a [u8]),
    Symlink(&'a str, &'a str),
    HardLink(&'a str, &'a str),
}

/// Writes names as they are, which the crate's own setters refuse to.
fn tar(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for item in items {
        let (kind, name, mode, link, content) = match *item {
            Item::File(name, mode, content) => (EntryType::Regular, name, mode, "", content),
            Item::Symlink(name, link) => (EntryType::Symlink, name, 0o777, link, &[][..]),
            Item::HardLink(name, link) => (EntryType::Link, name, 0o644, link, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn tar_gz(items: &[Item]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&tar(items)).unwrap();
    encoder.finish().unwrap()
}

fn zip(items: &[Item]) -> Vec<u8> {
    zip_with(SimpleFileOptions::default(), items)
}

fn zip_with(options: SimpleFileOptions, items: &[Item]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for item in items {
        match *item {
            Item::File(name, mode, content) => {
                writer.start_file(name, options.unix_permissions(mode)).unwrap();
                writer.write_all(content).unwrap();
            }
            // A zip has no hard links.
            Item::Symlink(name, link) | Item::HardLink(name, link) => {
                writer.add_symlink(name, link, options).unwrap();
            }
        }
    }
    writer.finish().unwrap().into_inner()
}

type Pack = fn(&[Item]) -> Vec<u8>;

const FORMATS: [Pack; 3] = [tar, tar_gz, zip];

/// Unpacks into `tree` in a new folder, beside the file `archive`.
fn unpacked(archive: &[u8]) -> (tempfile::TempDir, Result<(), String>) {
    unpacked_as(FileKind::Archive, archive)
}

fn unpacked_as(kind: FileKind, archive: &[u8]) -> (tempfile::TempDir, Result<(), String>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("archive"), archive).unwrap();
    let [archive, tree] = ["archive", "tree"].map(|it| folder.path().join(it));
    let outcome =
        unpack(&archive, &tree, kind, mib(1), &Stop::new()).map_err(|error| match error {
            Error::Archive(why) => why,
            Error::Disk(error) => panic!("the node was blamed: {error}"),
        });
    (folder, outcome)
}

#[test]
fn every_format_keeps_content_modes_and_links() {
    for pack in FORMATS {
        let (folder, outcome) = unpacked(&pack(&[
            Item::File("./bin/tool", 0o4755, b"run me"),
            Item::File("dätä/a b", 0o600, b"read me"),
            Item::Symlink("bin/python", "/usr/bin/python3"),
            Item::HardLink("again", "bin/tool"),
        ]));
        outcome.unwrap();
        let path = |name| folder.path().join("tree").join(name);
        let mode = |name| path(name).metadata().unwrap().permissions().mode() & 0o7777;
        assert_eq!((mode("bin/tool"), mode("dätä/a b")), (0o755, 0o600));
        assert_eq!(fs::read(path("again")).unwrap(), b"run me");
        assert_eq!(fs::read_link(path("bin/python")).unwrap(), Path::new("/usr/bin/python3"));
    }
}

#[test]
fn nothing_is_written_outside_the_folder() {
    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().join("file");
    let (outside_name, target_name) = (outside.path().to_str().unwrap(), target.to_str().unwrap());
    fs::write(&target, "untouched").unwrap();
    let write = |name| Item::File(name, 0o644, b"escaped");
    let refused: [&[Item]; 5] = [
        &[write("../file")],
        &[write("a/../../file")],
        &[write(target_name)],
        &[Item::Symlink("link", outside_name), write("link/file")],
        &[Item::Symlink("a/up", "../.."), Item::Symlink("a/up/file", "x")],
    ];
    let mut archives: Vec<_> = FORMATS.iter().flat_map(|pack| refused.map(pack)).collect();
    archives.push(tar(&[Item::HardLink("link", target_name), write("link")]));
    archives.push(tar(&[Item::Symlink("up", ".."), Item::HardLink("link", "up/archive")]));
    let of_windows = SimpleFileOptions::default().system(zip::System::Dos);
    archives.push(zip_with(of_windows, &[write("..\\file")]));
    for archive in archives {
        let (folder, outcome) = unpacked(&archive);
        assert!(outcome.unwrap_err().starts_with("its entry `"));
        assert_eq!(names_in::<String>(folder.path()).len(), 2);
    }
    // A file replaces a link of the same name, and is not written through it.
    unpacked(&tar(&[Item::Symlink("link", target_name), write("link")])).1.unwrap();
    assert_eq!(fs::read_to_string(&target).unwrap(), "untouched");
}

#[test]
fn a_layers_links_are_followed_within_its_top() {
    let outside = tempfile::tempdir().unwrap();
    let outside_name = outside.path().to_str().unwrap();
    let write = |name| Item::File(name, 0o644, b"data");
    let (folder, outcome) = unpacked_as(
        FileKind::Layer,
        &tar(&[
            write("usr/lib/a"),
            Item::Symlink("lib", "usr/lib"),
            write("lib/b"),
            Item::Symlink("usr/lib64", "/lib"),
            Item::HardLink("usr/lib64/c", "lib/a"),
            Item::Symlink("usr/up", "../../.."),
            write("usr/up/d"),
            Item::Symlink("door", outside_name),
            write("door/e"),
            Item::Symlink("replaced", "usr"),
            Item::File("replaced/", 0o755, b""),
            write("replaced/f"),
        ]),
    );
    outcome.unwrap();
    let tree = folder.path().join("tree");
    for name in ["usr/lib/b", "usr/lib/c", "d", &format!(".{outside_name}/e"), "replaced/f"] {
        assert_eq!(fs::read(tree.join(name)).unwrap(), b"data", "{name}");
    }
    assert!(tree.join("lib").is_symlink() && !tree.join("usr/f").exists());
    assert_eq!([folder.path(), outside.path()].map(|it| names_in::<String>(it).len()), [2, 0]);

    let refused: [(&[Item], _); 3] = [
        (&[Item::Symlink("a", "b"), Item::Symlink("b", "/a"), write("a/file")], "in a circle"),
        (&[write("a/../../file")], "outside"),
        (&[Item::Symlink("up", ".."), Item::HardLink("link", "up/archive")], "cannot be made"),
    ];
    for (items, cause) in refused {
        let why = unpacked_as(FileKind::Layer, &tar(items)).1.unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn an_entry_that_is_too_large_is_refused_from_its_header() {
    let zeros = vec![0; 2 << 20];
    let [plain, zipped] = [tar as Pack, zip].map(|pack| pack(&[Item::File("bomb", 0o644, &zeros)]));
    let sparse = pax(&[("GNU.sparse.size", b"2000000")], "bomb", b"");
    for kind in [FileKind::Archive, FileKind::Layer] {
        for archive in [&plain, &zipped, &sparse] {
            let (folder, outcome) = unpacked_as(kind, archive);
            assert!(outcome.unwrap_err().contains("more than 1 MiB"));
            assert!(!folder.path().join("tree/bomb").exists());
        }
    }
}

#[test]
fn size_and_number_are_bounded() {
    let (zeros, names) = (vec![0; 2 << 20], (0..300).map(|it| it.to_string()).collect::<Vec<_>>());
    let many: Vec<_> = names.iter().map(|name| Item::File(name, 0o644, b"")).collect();
    for pack in FORMATS {
        for items in [&[Item::File("bomb", 0o644, &zeros)][..], &many] {
            assert!(unpacked(&pack(items)).1.unwrap_err().contains("more than 1 MiB"));
        }
    }
}

#[test]
fn a_damaged_archive_is_the_jobs_fault_and_never_the_nodes() {
    let mut random = fastrand::Rng::with_seed(1);
    let content: Vec<u8> = (0..3000).map(|_| random.u8(..)).collect();
    for pack in FORMATS {
        let whole = pack(&[Item::File("a/file", 0o644, &content), Item::Symlink("link", "a")]);
        for length in [0, 1, 100, 600, 3000] {
            assert!(unpacked(&whole[..length]).1.unwrap_err().contains("damaged"), "{length}");
        }
        for _ in 0..100 {
            let mut changed = whole.clone();
            changed[random.usize(..whole.len())] ^= random.u8(1..);
            let (folder, outcome) = unpacked(&changed);
            // A plain tar has no checksum of its content.
            if outcome.is_ok() && whole.len() % 512 != 0 {
                let file = fs::read(folder.path().join("tree/a/file"));
                assert!(file.is_err() || file.is_ok_and(|it| it == content));
            }
        }
    }
}

/// A tar of one file, with these pax records before it.
fn pax(records: &[(&str, &[u8])], name: &str, content: &[u8]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions(records.iter().copied()).unwrap();
    let mut bytes = builder.get_ref().clone();
    bytes.extend(tar(&[Item::File(name, 0o644, content)]));
    bytes
}

#[track_caller]
fn assert_holds(archive: &[u8], expected: &[(&[u8], &[u8])]) {
    let (folder, outcome) = unpacked(archive);
    outcome.unwrap();
    let tree = folder.path().join("tree");
    assert_eq!(fs::read_dir(&tree).unwrap().count(), expected.len());
    for (name, content) in expected {
        assert!(fs::read(tree.join(OsStr::from_bytes(name))).unwrap() == *content);
    }
}

#[track_caller]
fn assert_refused(archive: &[u8], cause: &str) {
    let why = unpacked(archive).1.unwrap_err();
    assert!(why.contains(cause), "{why}");
}

#[test]
fn a_file_with_holes_is_whole_in_every_pax_format() {
    let whole = [&b"ab"[..], &[0; 69_998], b"cde", &[0; 9997]].concat();
    let (size, name) = (("GNU.sparse.size", &b"80000"[..]), ("GNU.sparse.name", &b"model"[..]));
    let [offset, length, map] = ["GNU.sparse.offset", "GNU.sparse.numbytes", "GNU.sparse.map"];
    let first = [size, (offset, b"0"), (length, b"2"), (offset, b"70000"), (length, b"3")];
    let second = [size, name, (map, b"0,2,70000,3,80000,0")];
    let [major, minor, real] = ["GNU.sparse.major", "GNU.sparse.minor", "GNU.sparse.realsize"];
    let third = [(major, &b"1"[..]), (minor, b"0"), name, (real, b"80000")];
    let mapped = format!("{:\0<512}abcde", "3\n0\n2\n70000\n3\n80000\n0\n");
    for (records, name, stored) in [
        (&first[..], "model", "abcde"),
        (&second, "GNUSparseFile.1/model", "abcde"),
        (&third, "GNUSparseFile.1/model", &mapped),
    ] {
        assert_holds(&pax(records, name, stored.as_bytes()), &[(b"model", &whole)]);
        assert_refused(&pax(records, name, &stored.as_bytes()[..stored.len() - 1]), "damaged");
        assert_refused(&pax(records, name, format!("{stored}f").as_bytes()), "more data");
    }
    assert_refused(&pax(&[size, (map, b"0,3,2,2")], "model", b"abcde"), "overlap");
    assert_refused(&pax(&[(major, b"2"), size], "model", b""), "sparse format is unknown");
    assert_refused(&pax(&[(size.0, b"2000000")], "model", b""), "more than 1 MiB");
}

#[test]
fn names_are_the_bytes_that_were_packed() {
    let long = [&[b'n'; 150][..], b"\n\xe9\\"].concat();
    let records = [("SCHILY.xattr.user.a", &b"\n\n\x01"[..]), ("path", &long)];
    assert_holds(&pax(&records, "cut", b"data"), &[(&long, b"data")]);

    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in [(&b"first"[..], "odd"), (&long, "old"), (&long, "new")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(3);
        builder.append_data(&mut header, OsStr::from_bytes(name), content.as_bytes()).unwrap();
    }
    assert_holds(&builder.into_inner().unwrap(), &[(b"first", b"odd"), (&long, b"new")]);

    let mut latin = zip(&[Item::File("caf?\\x", 0o644, b"data")]);
    while let Some(at) = latin.windows(4).position(|it| it == b"caf?") {
        latin[at + 3] = 0xe9;
    }
    assert_holds(&latin, &[(b"caf\xe9\\x", b"data")]);
}

#[test]
fn an_archive_is_never_unpacked_in_part() {
    let [one, two] = ["one", "two"].map(|name| Item::File(name, 0o644, b"data"));
    let both = tar(&[one, two]);
    (1..=2048)
        .step_by(73)
        .chain([1024, 2048])
        .for_each(|it| assert_refused(&both[..it], "damaged"));
    for pack in [tar, tar_gz] {
        assert_refused(&[pack(&[one]), pack(&[two])].concat(), "joined");
    }
    assert_refused(&[zip(&[one]), zip(&[two])].concat(), "damaged");

    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let members: Vec<_> = both.chunks(1024).flat_map(gzip).collect();
    assert_holds(&members, &[(b"one", b"data"), (b"two", b"data")]);
    assert_refused(&gzip(&both[..1024]), "cut short");

    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let nested = zip_with(stored, &[Item::File("lib.jar", 0o644, &zip(&[one])), two]);
    assert_refused(&nested[..nested.len() - 30], "damaged");

    // The two counts in a zip's last record have 16 bits, and old programs let them wrap.
    let mut miscounted = zip(&[one, two]);
    let end = miscounted.len();
    (miscounted[end - 14], miscounted[end - 12]) = (1, 1);
    assert_refused(&miscounted, "damaged");

    let hidden = [("SCHILY.xattr.user.a", &b"\n\x01"[..]), ("size", b"2")];
    assert_refused(&pax(&hidden, "one", b""), "hides its size");
    assert_refused(b"\xfd7zXZ\0 and so on", "compressed with xz");
}
