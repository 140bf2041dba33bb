//! How much memory another process holds.
//!
//! The cap is on resident memory because a limit on address space does nothing on macOS, and breaks GPU drivers,
//! which reserve far more than they touch.

pub const MB: u64 = 1_000_000;

/// The most bytes that the process has had resident. `None` once it has ended.
#[cfg(not(target_os = "macos"))]
pub fn resident(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    // Sandboxed kernels report the current size alone.
    let sizes = status.lines().filter_map(|line| line.strip_prefix("VmHWM:").or(line.strip_prefix("VmRSS:")));
    sizes.filter_map(|size| size.trim_end_matches("kB").trim().parse::<u64>().ok()).max().map(|size| size * 1024)
}

/// The bytes that the process has resident. `None` once it has ended.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
pub fn resident(process: u32) -> Option<u64> {
    let mut info = std::mem::MaybeUninit::<libc::proc_taskinfo>::uninit();
    let size = size_of::<libc::proc_taskinfo>() as libc::c_int;
    // SAFETY: the buffer has the size that is passed, and is read only if the call filled all of it.
    unsafe {
        let filled =
            libc::proc_pidinfo(process as libc::c_int, libc::PROC_PIDTASKINFO, 0, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| info.assume_init().pti_resident_size)
    }
}
