//! Llama's MLP, or one rank's part of it: `down(silu(gate(x)) * up(x))`.

use gangway::DType::{F32, U64};
use gangway::{
    Context, Error, ErrorKind, Kernel, KernelSpec, LaunchConfig, Param, Parameters, Result, Stream,
    Tensor, args,
};

const LINEAR: &str = "
    GW_FOR_EACH(i, count) {
      gw_u64 token = i / outputs, unit = i % outputs;
      float sum = 0;
      for (gw_u64 k = 0; k < inputs; k++) sum += x[token * inputs + k] * weight[unit * inputs + k];
      y[i] = has_silu ? sum / (1 + exp(-sum)) : sum;
    }";

pub(crate) struct Mlp {
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    linear: Kernel,
}

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    None,
    Silu,
}

impl Mlp {
    pub(crate) fn new(ctx: &Context, weights: &Parameters) -> Result<Self> {
        let get = |name| weights.get(&format!("{name}_proj.weight")).cloned();
        let (gate, up, down) = (get("gate")?, get("up")?, get("down")?);
        let fits =
            matches!(*gate.shape().dims(), [units, width] if down.shape().dims() == [width, units]);
        if !fits || up.shape() != gate.shape() {
            let message = format!("{gate:?}, {up:?} and {down:?} are not an MLP's weights");
            return Err(Error::new(ErrorKind::WrongShape, message));
        }
        let buffers = [Param::write("y", F32), Param::read("x", F32), Param::read("weight", F32)];
        let scalars = ["count", "outputs", "inputs", "has_silu"].map(|it| Param::scalar(it, U64));
        let spec = KernelSpec::new("linear", buffers.into_iter().chain(scalars)).portable(LINEAR);
        Ok(Self { gate, up, down, linear: ctx.load_kernel(&spec)? })
    }

    /// How many elements a token has.
    pub(crate) fn width(&self) -> usize {
        self.gate.shape().dims()[1]
    }

    pub(crate) fn forward(&self, stream: &Stream, x: &Tensor) -> Result<Tensor> {
        let gate = self.project(stream, x, &self.gate, Activation::Silu)?;
        let up = self.project(stream, x, &self.up, Activation::None)?;
        self.project(stream, &stream.mul(&gate, &up)?, &self.down, Activation::None)
    }

    fn project(&self, s: &Stream, x: &Tensor, weight: &Tensor, then: Activation) -> Result<Tensor> {
        let (&[tokens, given], &[outputs, inputs]) = (x.shape().dims(), weight.shape().dims())
        else {
            return Err(Error::new(ErrorKind::WrongShape, format!("{x:?} is not a matrix")));
        };
        assert_eq!(given, inputs);
        let (y, has_silu) = (s.empty([tokens, outputs], F32)?, u64::from(then == Activation::Silu));
        let (grid, count) = (LaunchConfig::for_elements(y.len()), y.len());
        // SAFETY: the sizes are those of the tensors, and the kernel keeps within them.
        unsafe {
            s.launch(&self.linear, grid, args![&y, x, weight, count, outputs, inputs, has_silu])
        }?;
        Ok(y)
    }
}
