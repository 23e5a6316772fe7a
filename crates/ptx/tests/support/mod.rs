//! A small host for tests and examples: it gives buffers addresses and runs a kernel on them.

#![allow(dead_code, unreachable_pub, reason = "each test or example uses only a part")]

pub mod forms;

use gangway_ptx::{
    Kernel, Launch, Memory, Module, Outcome, Permission, Result, Stretch, Strictness, Unwritten,
    View,
};

pub const HEADER: &str = ".version 7.8\n.target sm_80\n.address_size 64\n";
/// The address of the first buffer. The others follow it with as little room as alignment allows.
pub const BASE: u64 = 0x7f00_0000_0000;
const NAMES: [&str; 16] =
    ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"];

#[derive(Clone, Debug)]
pub enum Arg {
    Buffer { bytes: Vec<u8>, unwritten: Unwritten, permission: Permission },
    Scalar(Vec<u8>),
}

impl Arg {
    pub fn buffer(bytes: Vec<u8>) -> Self {
        Self::Buffer { bytes, unwritten: Unwritten::default(), permission: Permission::Writable }
    }

    pub fn words(words: impl IntoIterator<Item = u32>) -> Self {
        Self::buffer(words.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    pub fn unwritten(len: usize) -> Self {
        let (bytes, unwritten) = (vec![0; len], (0..len).into());
        Self::Buffer { bytes, unwritten, permission: Permission::Writable }
    }

    pub fn read_only(mut self) -> Self {
        if let Self::Buffer { permission, .. } = &mut self {
            *permission = Permission::ReadOnly;
        }
        self
    }

    pub fn bytes(&self) -> &[u8] {
        let (Self::Buffer { bytes, .. } | Self::Scalar(bytes)) = self;
        bytes
    }

    pub fn to_words(&self) -> Vec<u32> {
        self.bytes().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub ptx: String,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub args: Vec<Arg>,
    pub shared: usize,
    pub cooperative: bool,
    pub strictness: Strictness,
    pub budget: u64,
    pub memory_limit: usize,
}

impl Job {
    /// A launch of the kernel `k`.
    pub fn new(ptx: String, blocks: u32, threads: u32, args: Vec<Arg>) -> Self {
        Self {
            ptx,
            kernel: "k".into(),
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            args,
            shared: 0,
            cooperative: false,
            strictness: Strictness::Practical,
            budget: Launch::DEFAULT_BUDGET,
            memory_limit: Launch::DEFAULT_MEMORY_LIMIT,
        }
    }

    pub fn load(&self) -> Result<(Module, Kernel)> {
        let module = Module::parse(&self.ptx)?;
        module.load(&self.kernel).map(|kernel| (module, kernel))
    }

    /// Runs the job, and leaves the results in its buffers.
    pub fn run(&mut self, seed: u64) -> Result<Outcome> {
        let loaded = self.load()?;
        self.launch(&loaded, seed)
    }

    pub fn launch(&mut self, (module, kernel): &(Module, Kernel), seed: u64) -> Result<Outcome> {
        let addresses: Vec<_> = (1..=module.variables().len() as u64).map(|i| i << 32).collect();
        let initial = |&index: &usize| module.variables()[index].initial_bytes(&addresses);
        let mut variables = kernel.variables().iter().map(initial).collect::<Result<Vec<_>>>()?;
        let mut memory = Memory::new();
        for (bytes, &index) in variables.iter_mut().zip(kernel.variables()) {
            memory.add_stretch(Stretch::new(addresses[index], bytes));
        }

        let mut parameters = vec![0; kernel.entry().parameter_bytes()];
        let (mut next, mut records) = (BASE, Vec::new());
        for ((arg, parameter), name) in
            self.args.iter_mut().zip(kernel.entry().parameters()).zip(NAMES)
        {
            let slot = parameters[parameter.offset..][..parameter.size].iter_mut();
            match arg {
                Arg::Scalar(bytes) => slot.zip(bytes).for_each(|(to, from)| *to = *from),
                Arg::Buffer { bytes, unwritten, permission } => {
                    slot.zip(next.to_le_bytes()).for_each(|(to, from)| *to = from);
                    let addresses = next..next + bytes.len() as u64;
                    let stretch = Stretch::new(next, bytes).with_unwritten(unwritten.clone());
                    records.push((memory.add_stretch(stretch), unwritten));
                    next = addresses.end.next_multiple_of(32);
                    let view = View::new(name, addresses, *permission).with_element_size(4);
                    memory.add_view(view.passed_at(parameter.offset));
                }
            }
        }
        let mut launch = Launch::new(self.grid, self.block, &parameters);
        (launch.variables, launch.dynamic_shared, launch.seed) = (&addresses, self.shared, seed);
        (launch.cooperative, launch.strictness) = (self.cooperative, self.strictness);
        (launch.budget, launch.memory_limit) = (self.budget, self.memory_limit);
        let outcome = kernel.run(&launch, &mut memory);
        records.into_iter().for_each(|(id, record)| *record = memory.unwritten(id).clone());
        outcome
    }
}
