//! How the sort's memory is had from the kernel.

/// From now on, this process gives large blocks back to the kernel as soon as they are freed.
///
/// By default glibc raises both thresholds to the size of the largest block that was freed. Old
/// sort buffers then stay in the heap, and a task holds up to four times its budget.
pub(crate) fn return_freed_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take no pointer, and the allocator locks itself for them.
    unsafe {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        mallopt(M_MMAP_THRESHOLD, 1 << 20);
        mallopt(M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// An empty buffer which, if it is large, asks for huge pages. Those are quicker to fill, and far quicker
/// to read in sorted order.
pub(super) fn large_buffer<T>(capacity: usize) -> Vec<T> {
    const HUGE_PAGE: usize = 2 << 20;
    let mut buffer = Vec::<T>::with_capacity(capacity);
    let start = buffer.as_mut_ptr().cast::<u8>();
    let (skipped, bytes) = (start.align_offset(HUGE_PAGE), capacity * size_of::<T>());
    // The last page is paid for whole, which a small budget would notice.
    if bytes >= 16 * HUGE_PAGE {
        let length = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies within the buffer, and the advice changes none of its contents.
        unsafe { nix::libc::madvise(start.add(skipped).cast(), length, nix::libc::MADV_HUGEPAGE) };
    }
    buffer
}
