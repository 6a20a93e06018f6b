//! The innermost loop of every matrix product, and the choice of instruction set at run time.
//!
//! Each output is one chain of fused multiply-adds in the order of the inner dimension. Tiling, threads and SIMD
//! width therefore cannot change a bit of it.
#![allow(unsafe_code)]

/// Columns of a tile.
pub const WIDTH: usize = 16;
/// The most rows of a tile: with two registers per row, twelve of AVX2's sixteen hold sums.
pub const HEIGHT: usize = 6;

/// One row of a panel of sixteen columns.
pub trait PanelRow: Copy + Send + Sync {
    fn widen(&self) -> [f32; WIDTH];

    /// # Safety
    /// The CPU must have AVX2.
    #[cfg(target_arch = "x86_64")]
    unsafe fn load(&self) -> [x86::__m256; 2];
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Floats(pub [f32; WIDTH]);

/// Sixteen bf16 values: column `i` in the low half of word `i`, and column `i + 8` in its high half, so that one
/// shift and one mask widen them all.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub struct Halves(pub [u32; WIDTH / 2]);

impl PanelRow for Floats {
    #[inline(always)]
    fn widen(&self) -> [f32; WIDTH] {
        self.0
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn load(&self) -> [x86::__m256; 2] {
        // SAFETY: both types are sixteen plain f32 values.
        unsafe { std::mem::transmute(self.0) }
    }
}

impl PanelRow for Halves {
    #[inline(always)]
    fn widen(&self) -> [f32; WIDTH] {
        std::array::from_fn(|i| f32::from_bits(if i < 8 { self.0[i] << 16 } else { self.0[i - 8] & 0xffff_0000 }))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn load(&self) -> [x86::__m256; 2] {
        // SAFETY: the caller vouches for AVX2, and `self` is 32 bytes aligned to 32.
        unsafe {
            let words = x86::_mm256_load_si256(self.0.as_ptr().cast());
            let high = x86::_mm256_and_si256(words, x86::_mm256_set1_epi32(-0x1_0000));
            [x86::_mm256_castsi256_ps(x86::_mm256_slli_epi32(words, 16)), x86::_mm256_castsi256_ps(high)]
        }
    }
}

/// A matrix whose element (row, column) is `data[row * row_stride + column * column_stride]`.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub data: &'a [f32],
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Strided<'a> {
    pub fn rows(data: &'a [f32], row_stride: usize) -> Self {
        Self { data, row_stride, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { data: self.data, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    pub fn skip(self, rows: usize, columns: usize) -> Self {
        Self { data: &self.data[rows * self.row_stride + columns * self.column_stride..], ..self }
    }
}

/// `depth` rows of sixteen columns, `stride` apart.
#[derive(Clone, Copy)]
pub struct Panel<'a, T> {
    pub rows: &'a [T],
    pub stride: usize,
    pub depth: usize,
    /// Memory to pull into the cache meanwhile: its offset from `rows`, and how far to advance per row, in bytes.
    pub prefetch: (usize, usize),
}

/// `sums += left · panel`, for one to `HEIGHT` rows of sums.
pub fn tile<T: PanelRow>(sums: &mut [Floats], left: Strided<'_>, panel: Panel<'_, T>) {
    if panel.depth == 0 {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        assert!((sums.len() - 1) * left.row_stride + (panel.depth - 1) * left.column_stride < left.data.len());
        assert!((panel.depth - 1) * panel.stride < panel.rows.len());
        // SAFETY: the CPU has AVX2 and FMA, and the last element read from each operand is in bounds.
        unsafe {
            match sums.len() {
                1 => x86::tile::<1, T>(sums, left, panel),
                2 => x86::tile::<2, T>(sums, left, panel),
                3 => x86::tile::<3, T>(sums, left, panel),
                4 => x86::tile::<4, T>(sums, left, panel),
                5 => x86::tile::<5, T>(sums, left, panel),
                _ => x86::tile::<HEIGHT, T>(sums, left, panel),
            }
        }
        return;
    }
    generic_tile(sums, left, panel);
}

/// For any CPU. Where fused multiply-add is in the base instruction set, as on 64-bit Arm, this is vectorised.
fn generic_tile<T: PanelRow>(sums: &mut [Floats], left: Strided<'_>, panel: Panel<'_, T>) {
    for k in 0..panel.depth {
        let right = panel.rows[k * panel.stride].widen();
        for (row, sums) in sums.iter_mut().enumerate() {
            let factor = left.data[row * left.row_stride + k * left.column_stride];
            for (sum, value) in sums.0.iter_mut().zip(right) {
                *sum = factor.mul_add(value, *sum);
            }
        }
    }
}

/// Asks for `data` to be brought into the cache.
#[inline(always)]
pub fn prefetch<T>(data: Option<&[T]>) {
    for line in data.unwrap_or_default().chunks(64 / size_of::<T>()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has this instruction, and it never faults.
        unsafe {
            x86::_mm_prefetch::<{ x86::_MM_HINT_T1 }>(line.as_ptr().cast());
        }
        let _ = line;
    }
}

pub fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs `work` compiled for the best instruction set of this CPU. It must be marked `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the CPU has AVX2 and FMA.
        return unsafe { with_avx2(work) };
    }
    work()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    pub use std::arch::x86_64::*;
    use std::convert::identity;

    use super::{Floats, Panel, PanelRow, Strided};

    /// # Safety
    /// The CPU must have AVX2 and FMA, and `left` and `panel` must hold `ROWS` by `depth` and `depth` elements.
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn tile<const ROWS: usize, T: PanelRow>(sums: &mut [Floats], left: Strided<'_>, panel: Panel<'_, T>) {
        // SAFETY: as for this function. Each call knows one stride, which leaves constant offsets in its loop.
        unsafe {
            match (left.row_stride, left.column_stride) {
                (row_stride, 1) => strided::<ROWS, T>(sums, left, [row_stride, 1], panel),
                (1, column_stride) => strided::<ROWS, T>(sums, left, [1, column_stride], panel),
                _ => super::generic_tile(sums, left, panel),
            }
        }
    }

    #[inline(always)]
    unsafe fn strided<const ROWS: usize, T: PanelRow>(
        sums: &mut [Floats],
        left: Strided<'_>,
        [row_stride, column_stride]: [usize; 2],
        panel: Panel<'_, T>,
    ) {
        const UNROLL: usize = 4;
        let sums = &mut sums[..ROWS];
        // SAFETY: every read is within the bounds that the caller vouches for. A prefetch never faults.
        unsafe {
            let mut registers = [[_mm256_setzero_ps(); 2]; ROWS];
            for row in 0..ROWS {
                registers[row] = sums[row].load();
            }
            let mut starts: [*const f32; ROWS] = std::array::from_fn(|row| left.data.as_ptr().add(row * row_stride));
            let mut right = panel.rows.as_ptr();
            let mut ahead = right.cast::<i8>().wrapping_add(panel.prefetch.0);
            let mut step = identity(
                #[inline(always)]
                |starts: &[*const f32; ROWS], k: usize| {
                    let [low, high] = (*right).load();
                    for (start, [low_sum, high_sum]) in starts.iter().zip(&mut registers) {
                        let factor = _mm256_set1_ps(*start.add(k * column_stride));
                        *low_sum = _mm256_fmadd_ps(factor, low, *low_sum);
                        *high_sum = _mm256_fmadd_ps(factor, high, *high_sum);
                    }
                    right = right.wrapping_add(panel.stride);
                    // No instruction, but it keeps the compiler from mixing the steps and spilling sums.
                    std::arch::asm!("", options(nostack, preserves_flags));
                },
            );
            // Unrolled, because a core that is shared with another thread has few slots for bookkeeping.
            for _ in 0..panel.depth / UNROLL {
                for k in 0..UNROLL {
                    if k % 2 == 0 {
                        _mm_prefetch::<_MM_HINT_T1>(ahead);
                        ahead = ahead.wrapping_add(2 * panel.prefetch.1);
                    }
                    step(&starts, k);
                }
                starts = starts.map(|start| start.wrapping_add(UNROLL * column_stride));
            }
            for k in 0..panel.depth % UNROLL {
                step(&starts, k);
            }
            for row in 0..ROWS {
                sums[row].0 = std::mem::transmute::<[__m256; 2], [f32; 16]>(registers[row]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise([k, i]: [usize; 2]) -> f32 {
        ((k * 31 + i) as f32).sin()
    }

    fn check<T: PanelRow>(rows: &[T]) {
        let left: Vec<f32> = (0..HEIGHT * 40).map(|i| noise([99, i])).collect();
        let panel = Panel { rows, stride: 2, depth: 37, prefetch: (0, 0) };
        for height in 1..=HEIGHT {
            let mut chosen = vec![Floats([0.25; WIDTH]); height];
            let mut generic = chosen.clone();
            tile(&mut chosen, Strided::rows(&left, 40), panel);
            generic_tile(&mut generic, Strided::rows(&left, 40), panel);
            assert!(chosen.iter().zip(&generic).all(|(a, b)| a.0 == b.0 && a.0 != [0.25; WIDTH]));
        }
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        check(&Vec::from_iter((0..74).map(|k| Floats(std::array::from_fn(|i| noise([k, i]))))));
        let word = |k, i| noise([k, i]).to_bits() & 0x80ff_80ff | 0x3f00_3f00;
        check(&Vec::from_iter((0..74).map(|k| Halves(std::array::from_fn(|i| word(k, i))))));
    }
}
