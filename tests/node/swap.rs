//! Memory that the kernel has moved to swap is still a container's.

use nix::libc;
use ryarn_common::*;

use crate::rig::*;

const MIB: usize = 1 << 20;

/// Takes this many MiB, asks the kernel to swap each out, and then says how much of it went.
fn hold_in_swap(mib: usize) -> ! {
    for _ in 0..mib {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping, which is written within its length.
        unsafe {
            let pages = libc::mmap(std::ptr::null_mut(), MIB, access, flags, -1, 0);
            assert_ne!(pages, libc::MAP_FAILED);
            pages.write_bytes(1, MIB);
            assert_eq!(libc::madvise(pages, MIB, libc::MADV_PAGEOUT), 0);
        }
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|it| it.strip_prefix("VmSwap:")?.strip_suffix("kB")).unwrap();
    std::fs::write(std::env::var("RYARN_TEST_SWAPPED").unwrap(), kib.trim()).unwrap();
    loop {
        std::thread::park();
    }
}

/// The containers are this test again.
#[tokio::test]
#[ignore = "needs swap: .ci/swap"]
async fn swapped_pages_count_as_used_and_against_the_limit() {
    if let Ok(mib) = std::env::var("RYARN_TEST_SWAP") {
        hold_in_swap(mib.parse().unwrap());
    }
    let program = std::env::current_exe().unwrap();
    for mode in [Mode::Best, Mode::Polled] {
        let rig = Rig::start(mode).await;
        let report = rig.shared.join("swapped");
        let holding = |mib: u32| {
            let mut task = rig.command(program.to_str().unwrap(), &["--ignored", "swapped_pages"]);
            let env = &mut task.request.launch.env;
            env.insert("RYARN_TEST_SWAP".into(), mib.to_string());
            env.insert("RYARN_TEST_SWAPPED".into(), report.to_str().unwrap().into());
            task
        };

        let container = rig.launch(holding(40)).await;
        let read = || std::fs::read_to_string(&report).ok()?.parse::<u64>().ok();
        let swapped = Size::from_bytes(until("it to hold its memory", read).await << 10);
        match rig.isolation() {
            Isolation::CgroupV2 => assert_eq!(swapped, Size::ZERO),
            _ => assert!(swapped > mib(30), "only {swapped} went to swap"),
        }
        let is_counted = |it: &Usage| (mib(40)..mib(50)).contains(&it.memory);
        let usage = || rig.manager.notes().usage.get(&container).is_some_and(is_counted);
        eventually("all of it to count, once", usage).await;

        let exit = rig.run(holding(100)).await;
        assert_eq!(exit.status, ExitStatus::OVER_MEMORY, "{exit}");
    }
}
