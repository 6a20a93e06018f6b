//! What the portable ops do besides making tensors: writes in place, and copies to the host.
//!
//! candle counts the tensors that it makes but not these, so they all pass through here, where a test counts them.

use candle_core::{Result, Tensor, WithDType, bail};

/// As an index, it selects zeros and writes nothing.
pub(super) const NOWHERE: u32 = u32::MAX;

#[cfg(test)]
thread_local! {
    /// Writes in place, and the size in bytes of each copy to the host.
    pub(crate) static SEEN: std::cell::RefCell<(usize, Vec<usize>)> = const { std::cell::RefCell::new((0, Vec::new())) };
}

pub(super) fn in_place(write: impl FnOnce() -> Result<()>) -> Result<()> {
    #[cfg(test)]
    SEEN.with_borrow_mut(|seen| seen.0 += 1);
    write()
}

/// Waits for the device. candle copies all the storage behind a view, so `x` should not be part of something large.
pub(super) fn to_host<T: WithDType>(x: &Tensor) -> Result<Vec<T>> {
    #[cfg(test)]
    SEEN.with_borrow_mut(|seen| seen.1.push(x.elem_count() * size_of::<T>()));
    x.flatten_all()?.to_vec1()
}

/// Refuses a shape at which the 32-bit indices of candle's kernels would wrap around.
pub(super) fn addressable(shape: &[usize]) -> Result<()> {
    if shape.iter().product::<usize>() > i32::MAX as usize {
        bail!(
            "a tensor of shape {shape:?} is more than a GPU kernel can index; lower `sampling.max_tokens`, \
             `sampling.max_prompt_tokens` or `memory.budget`"
        );
    }
    Ok(())
}
