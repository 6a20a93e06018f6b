//! Linear layers that share an input, with their biases and adapters, forward and backward.

use candle_core::{Error, Result, Tensor};

use crate::model::{Block, Id, Linear};
use crate::{Gradients, Lora, Model, Target};

/// The input that some linear layers share, and each one's `scale · input · Aᵀ` where it has an adapter.
pub(crate) struct Input<const N: usize> {
    linears: [Linear; N],
    tensor: Tensor,
    low_rank: [Option<Tensor>; N],
}

/// The gradients by the outputs of some linear layers, and by each one's `input · Aᵀ` where it has an adapter.
pub(crate) struct Outputs<'a, const N: usize> {
    dys: [&'a Tensor; N],
    d_low_rank: [Option<Tensor>; N],
}

impl Model {
    fn lora_scale(&self) -> f64 {
        self.lora.as_ref().map_or(0.0, Lora::scale)
    }

    pub(crate) fn input<const N: usize>(
        &self,
        block: &Block,
        targets: [Target; N],
        tensor: Tensor,
    ) -> Result<Input<N>> {
        let linears = targets.map(|target| block.linears[target as usize]);
        let adapters = linears.iter().filter_map(|linear| linear.adapter);
        let mut lows =
            self.ops.linears(&adapters.map(|[a, _]| vec![(&tensor, self.weight(a))]).collect::<Vec<_>>())?.into_iter();
        let mut low_rank = targets.map(|_| None);
        for (low, _) in low_rank.iter_mut().zip(linears).filter(|(_, linear)| linear.adapter.is_some()) {
            *low = lows.next().map(|low| low * self.lora_scale()).transpose()?;
        }
        Ok(Input { linears, tensor, low_rank })
    }

    /// Applies linear layers that share an input.
    pub(crate) fn project<const N: usize>(&self, input: &Input<N>) -> Result<[Tensor; N]> {
        let terms = input.linears.iter().zip(&input.low_rank).map(|(linear, low)| {
            let adapter = low.as_ref().zip(linear.adapter).map(|(low, [_, b])| (low, self.weight(b)));
            [(&input.tensor, self.weight(linear.weight))].into_iter().chain(adapter).collect()
        });
        let mut products = self.ops.linears(&terms.collect::<Vec<_>>())?;
        for (product, linear) in products.iter_mut().zip(&input.linears) {
            if let Some(bias) = linear.bias {
                *product = self.ops.shift(product, &self.weight(bias).tensor)?;
            }
        }
        products.try_into().map_err(|_| Error::msg("a product is missing"))
    }

    /// The gradient by the shared input, which does not take that input.
    pub(crate) fn input_back<'a, const N: usize>(
        &self,
        block: &Block,
        targets: [Target; N],
        dys: [&'a Tensor; N],
    ) -> Result<(Tensor, Outputs<'a, N>)> {
        let (mut terms, mut d_low_rank) = (Vec::new(), [const { None }; N]);
        for ((target, dy), d_low) in targets.into_iter().zip(dys).zip(&mut d_low_rank) {
            let linear = block.linears[target as usize];
            terms.push((dy, self.weight(linear.weight)));
            if let Some([a, b]) = linear.adapter {
                let d_low = d_low.insert((self.ops.linear_back(&[(dy, self.weight(b))])? * self.lora_scale())?);
                terms.push((d_low, self.weight(a)));
            }
        }
        Ok((self.ops.linear_back(&terms)?, Outputs { dys, d_low_rank }))
    }

    /// Adds to the gradients of the layers' trainable weights.
    pub(crate) fn weights_back<const N: usize>(
        &self,
        input: &Input<N>,
        Outputs { dys, d_low_rank }: &Outputs<'_, N>,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let mut products: Vec<(Id, &Tensor, &Tensor)> = Vec::new();
        for (((linear, low), dy), d_low) in input.linears.iter().zip(&input.low_rank).zip(dys).zip(d_low_rank) {
            if let Some(gradient) = linear.bias.and_then(|bias| gradients.of(bias)) {
                *gradient = self.ops.add(gradient, 1.0, &dy.sum(0)?)?;
            }
            products.push((linear.weight, dy, &input.tensor));
            if let (Some([a, b]), Some(low), Some(d_low)) = (linear.adapter, low, d_low) {
                products.extend([(b, *dy, low), (a, d_low, &input.tensor)]);
            }
        }
        let add = |(id, dy, x)| gradients.of(id).map_or(Ok(()), |sum| self.ops.add_outer(sum, dy, x));
        products.into_iter().try_for_each(add)
    }

    /// Both of those.
    pub(crate) fn project_back<const N: usize>(
        &self,
        block: &Block,
        targets: [Target; N],
        input: Tensor,
        dys: [&Tensor; N],
        gradients: &mut Gradients,
    ) -> Result<Tensor> {
        let (d_input, outputs) = self.input_back(block, targets, dys)?;
        self.weights_back(&self.input(block, targets, input)?, &outputs, gradients)?;
        Ok(d_input)
    }
}
