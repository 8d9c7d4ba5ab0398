//! A hint to the processor's cache.
#![allow(unsafe_code)]

/// Starts fetching the cache line at `address`, which need not be valid.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Keeps a value that is often written off its neighbours' cache line.
#[derive(Default, zerocopy::FromZeros)]
#[repr(C, align(64))]
pub struct Padded<T>(pub T);
