//! The one matrix product. Its operands are both bf16 or both f32; its sums and its result are f32.
//!
//! candle's own `matmul` rounds a bf16 product back to bf16, which is too coarse for logits, and refuses bf16 on the
//! CPU. So a product is described here in BLAS's terms. On a GPU the description goes to cuBLAS, and the CPU carries
//! out the very same description, which lets its tests see the GPU's layouts and rounding.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, DType, Device, InplaceOp3, Layout, Result, Tensor, WithDType, bail};

use super::effects::{self, addressable};

/// `C = alpha · op(A) · op(B) + beta · C` for each of `batch` matrices, which are stored column by column.
///
/// `op(A)` is `m x k` and `op(B)` is `k x n`. The matrices of C lie one after the other with no gaps.
pub(super) struct Gemm<'a> {
    pub sizes: [usize; 3],
    pub batch: usize,
    pub a: Operand,
    pub b: Operand,
    pub alpha: f32,
    pub beta: f32,
    /// `[3, batch]`: how many bytes into A, B and C each matrix lies. It takes the place of the strides.
    pub offsets: Option<&'a Tensor>,
}

/// Counted in elements.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub transposed: bool,
    /// From one stored column to the next, and from one matrix to the next.
    pub leading: usize,
    pub stride: usize,
}

/// How many matrices a tensor holds, and their rows and columns.
fn stack(x: &Tensor) -> Result<[usize; 3]> {
    match *x.dims() {
        [rows, columns] => Ok([1, rows, columns]),
        [batch, rows, columns] => Ok([batch, rows, columns]),
        _ => bail!("a product cannot take the shape {:?}", x.dims()),
    }
}

impl Operand {
    /// BLAS reads a matrix that is stored row by row as its transpose.
    fn transpose_of(x: &Tensor) -> Result<Self> {
        let [batch, rows, columns] = stack(x)?;
        let [down, across] = [2, 1].map(|back| x.stride()[x.rank() - back]);
        // The stride of a dimension of size 1 means nothing, but BLAS checks it.
        let (transposed, leading, least) = match (across == 1 || columns == 1, down == 1 || rows == 1) {
            (true, _) => (false, if rows == 1 { columns } else { down }, columns),
            (_, true) => (true, across, rows),
            _ => (false, 0, 1),
        };
        if leading < least {
            bail!("a product cannot take the layout {:?}", x.layout());
        }
        Ok(Self { transposed, leading, stride: if batch == 1 { rows * columns } else { x.stride()[0] } })
    }
}

/// `out = scale · x · y + keep · out`, which BLAS sees as `outᵀ = yᵀ · xᵀ`.
fn run(out: &Tensor, keep: f32, [x, y]: [&Tensor; 2], scale: f32, offsets: Option<&Tensor>) -> Result<()> {
    let ([xs, rows, depth], [ys, y_depth, columns], [batch, out_rows, out_columns]) =
        (stack(x)?, stack(y)?, stack(out)?);
    let shapes = [rows, depth, columns] == [out_rows, y_depth, out_columns]
        && (offsets.is_some() || [xs, ys] == [batch; 2])
        && out.is_contiguous();
    let types = x.dtype() == y.dtype() && [DType::BF16, DType::F32].contains(&x.dtype()) && out.dtype() == DType::F32;
    if !shapes || !types {
        bail!("{out:?} is not the product of {x:?} and {y:?}");
    }
    let (a, b) = (Operand::transpose_of(y)?, Operand::transpose_of(x)?);
    let gemm = Gemm { sizes: [columns, rows, depth], batch, a, b, alpha: scale, beta: keep, offsets };
    effects::in_place(|| out.inplace_op3(y, x, &gemm))
}

/// Room for a result that will be written whole.
fn blank(shape: &[usize], device: &Device) -> Result<Tensor> {
    addressable(shape)?;
    #[cfg(feature = "cuda")]
    if device.is_cuda() {
        return super::cuda::unwritten(shape, device);
    }
    Tensor::zeros(shape, DType::F32, device)
}

/// `scale · x · y`, of two matrices or two stacks of them.
pub(super) fn product(x: &Tensor, y: &Tensor, scale: f32) -> Result<Tensor> {
    let out = blank(&[&x.dims()[..x.rank() - 1], &[stack(y)?[2]]].concat(), x.device())?;
    run(&out, 0.0, [x, y], scale, None).map(|()| out)
}

/// `sum += x · y`, in place.
pub(super) fn add_product(sum: &Tensor, x: &Tensor, y: &Tensor) -> Result<()> {
    run(sum, 1.0, [x, y], 1.0, None)
}

/// A list of which matrix of one stack to multiply by which of another. Neither stack is copied.
pub(super) struct Pairs {
    offsets: Tensor,
    /// Rows, depth and columns of one product.
    sizes: [usize; 3],
    dtype: DType,
    /// How many matrices each stack must hold.
    reach: [usize; 2],
}

impl Pairs {
    pub fn new(pairs: &[[usize; 2]], sizes: [usize; 3], dtype: DType, device: &Device) -> Result<Self> {
        let ([rows, depth, columns], bytes) = (sizes, dtype.size_in_bytes());
        let offsets = (pairs.iter().map(|pair| pair[1] * depth * columns * bytes))
            .chain(pairs.iter().map(|pair| pair[0] * rows * depth * bytes))
            .chain((0..pairs.len()).map(|index| index * rows * columns * size_of::<f32>()));
        let offsets = Tensor::from_vec(offsets.map(|offset| offset as i64).collect(), (3, pairs.len()), device)?;
        let reach = [0, 1].map(|side| pairs.iter().map(|pair| pair[side] + 1).max().unwrap_or(0));
        Ok(Self { offsets, sizes, dtype, reach })
    }

    /// `scale · x[i] · y[j]` for each pair `[i, j]`.
    pub fn product(&self, x: &Tensor, y: &Tensor, scale: f32) -> Result<Tensor> {
        let [rows, depth, columns] = self.sizes;
        // A GPU checks no address, so the stacks must be what the offsets were worked out for.
        for (side, reach, shape) in [(x, self.reach[0], [rows, depth]), (y, self.reach[1], [depth, columns])] {
            let ([count, found @ ..], packed) = (stack(side)?, side.is_contiguous() || side.t()?.is_contiguous());
            if count < reach || found != shape || !packed || side.dtype() != self.dtype {
                bail!("{side:?} is not the stack that these pairs were listed for");
            }
        }
        let out = blank(&[self.offsets.dim(1)?, rows, columns], x.device())?;
        run(&out, 0.0, [x, y], scale, Some(&self.offsets)).map(|()| out)
    }
}

/// `op(M)ᵀ` in f32, row by row, for the matrices M at `starts`, where `op(M)` is `rows x columns`.
fn widen(
    (storage, layout): (&CpuStorage, &Layout),
    operand: Operand,
    [rows, columns]: [usize; 2],
    starts: &[usize],
) -> Result<(CpuStorage, Layout)> {
    fn copy<T: WithDType>(
        values: &[T],
        at: impl Iterator<Item = usize>,
        len: usize,
        wide: impl Fn(T) -> f32,
    ) -> Vec<f32> {
        let mut all = Vec::new();
        at.for_each(|at| all.extend(values[at..at + len].iter().copied().map(&wide)));
        all
    }
    let (stored, len, strides) =
        if operand.transposed { (rows, columns, [1, columns]) } else { (columns, rows, [rows, 1]) };
    let at = (starts.iter())
        .flat_map(|start| (0..stored).map(move |column| layout.start_offset() + start + column * operand.leading));
    let values = match storage {
        CpuStorage::BF16(values) => copy(values, at, len, half::bf16::to_f32),
        _ => copy(storage.as_slice::<f32>()?, at, len, |value| value),
    };
    let layout = Layout::new((starts.len(), columns, rows).into(), vec![rows * columns, strides[0], strides[1]], 0);
    Ok((CpuStorage::F32(values), layout))
}

impl InplaceOp3 for Gemm<'_> {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn cpu_fwd(
        &self,
        c: &mut CpuStorage,
        c_layout: &Layout,
        a: &CpuStorage,
        a_layout: &Layout,
        b: &CpuStorage,
        b_layout: &Layout,
    ) -> Result<()> {
        let [m, n, k] = self.sizes;
        let offsets = self.offsets.map(Tensor::to_vec2::<i64>).transpose()?;
        let starts = |side: usize, stride: usize, dtype: DType| -> Vec<usize> {
            match &offsets {
                Some(offsets) => offsets[side].iter().map(|&bytes| bytes as usize / dtype.size_in_bytes()).collect(),
                None => (0..self.batch).map(|index| index * stride).collect(),
            }
        };
        let (a, a_layout) = widen((a, a_layout), self.a, [m, k], &starts(0, self.a.stride, a.dtype()))?;
        let (b, b_layout) = widen((b, b_layout), self.b, [k, n], &starts(1, self.b.stride, b.dtype()))?;
        let sums = b.matmul(&a, (self.batch, n, m, k), &b_layout, &a_layout)?;
        let CpuStorage::F32(c) = c else { bail!("the result of a product is f32") };
        for (start, sums) in starts(2, m * n, DType::F32).into_iter().zip(sums.as_slice::<f32>()?.chunks(m * n)) {
            for (value, sum) in c[c_layout.start_offset() + start..].iter_mut().zip(sums) {
                *value = self.alpha * sum + self.beta * *value;
            }
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        c: &mut candle_core::CudaStorage,
        c_layout: &Layout,
        a: &candle_core::CudaStorage,
        a_layout: &Layout,
        b: &candle_core::CudaStorage,
        b_layout: &Layout,
    ) -> Result<()> {
        super::cuda::gemm(self, [(a, a_layout), (b, b_layout), (c, c_layout)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{distance, noise};

    /// The same values, laid out plainly, transposed, and as a window into something larger.
    fn layouts(x: &Tensor) -> [Tensor; 3] {
        let (rows, columns) = (x.dims()[1], x.dims()[2]);
        let larger = x.pad_with_zeros(1, 1, 2).unwrap().pad_with_zeros(2, 3, 1).unwrap();
        [
            x.clone(),
            x.t().unwrap().contiguous().unwrap().t().unwrap(),
            larger.narrow(1, 1, rows).unwrap().narrow(2, 3, columns).unwrap(),
        ]
    }

    #[test]
    fn any_layout_gives_candles_product_with_no_rounding_of_the_result() {
        for [batch, rows, depth, columns] in [[1, 1, 1, 1], [1, 5, 1, 3], [3, 1, 7, 4], [2, 6, 5, 1], [3, 4, 9, 5]] {
            let [x, y] = [noise(1, &[batch, rows, depth]), noise(2, &[batch, depth, columns])]
                .map(|values| values.to_dtype(DType::BF16).unwrap());
            let [wide_x, wide_y] = [&x, &y].map(|values| values.to_dtype(DType::F32).unwrap());
            let expected = (wide_x.matmul(&wide_y).unwrap() * 3.0).unwrap();
            for (x, y) in [(&x, &y), (&wide_x, &wide_y)] {
                for (x, y) in layouts(x).iter().flat_map(|x| layouts(y).map(|y| (x, y))) {
                    let sum = product(x, &y, 2.0).unwrap();
                    add_product(&sum, x, &y).unwrap();
                    assert!(distance(&sum, &expected) < 1e-6, "{:?} by {:?}", x.layout(), y.layout());
                }
            }
        }
    }

    #[test]
    fn pairs_choose_their_matrices_and_refuse_other_stacks() {
        let (x, y) = (noise(1, &[2, 3, 4]), noise(2, &[5, 6, 4]).t().unwrap());
        let list = [[1, 4], [0, 4], [1, 0]];
        let pairs = Pairs::new(&list, [3, 4, 6], DType::F32, &Device::Cpu).unwrap();
        let expected = list.map(|[i, j]| x.get(i).unwrap().matmul(&y.get(j).unwrap()).unwrap());
        assert!(distance(&pairs.product(&x, &y, 1.0).unwrap(), &Tensor::stack(&expected, 0).unwrap()) < 1e-6);
        assert!(pairs.product(&x, &y.narrow(0, 0, 4).unwrap(), 1.0).is_err());
    }
}
