//! Importing graphs that were made with plain driver calls.

use crate::their_graphs::{Form, Sum, TheirGraph, TheirLibrary, at, driver};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};
use gangway_core::Access::{Read, ReadWrite};
use gangway_core::{ByteSize, DType, DeviceAddress, ErrorKind, Result};
use gangway_gpu::Object;
use gangway_runtime::{CaptureWarning, Context, EndPointers, Graph, ImportedInput, Stream, Tensor};
use gangway_test_support::gpu::{Bench, assert_fails};
use std::ptr::null_mut;

/// An output of 8 words, and an input of 4.
type Set = [Tensor; 2];

struct Scene {
    stream: Stream,
    theirs: TheirLibrary,
    sets: [Set; 2],
}

/// The words `n` to `n + 3`. Each tensor is too large to share a segment, so that trimming frees it.
fn set(stream: &Stream, n: u32) -> Result<Set> {
    let zeros = |len| stream.zeros([ByteSize::mib(6).get()], DType::U32)?.rows(..len);
    let [out, x] = [zeros(8)?, zeros(4)?];
    stream.upload_into(&x, &[n, n + 1, n + 2, n + 3])?;
    Ok([out, x])
}

/// Puts the sum of the input from its word `from` to its end in word `to` of the output.
fn sum([out, x]: &Set, to: usize, from: usize) -> Sum {
    Sum { out: at(out, 4 * to), tag: !0, begin: at(x, 4 * from), end: at(x, 16), number: 0 }
}

impl Scene {
    fn open(bench: &Bench) -> Result<Self> {
        let stream = Context::new(bench.backend.clone())?.stream()?;
        let sets = [set(&stream, 1)?, set(&stream, 2)?];
        Ok(Self { theirs: TheirLibrary::open(&stream)?, stream, sets })
    }

    fn import(&self, mut make: impl FnMut(&Set) -> TheirGraph) -> Result<Graph> {
        let (captures, [[out, x], [other_out, other_x]]) =
            (self.sets.each_ref().map(&mut make), &self.sets);
        let inputs = [
            ImportedInput::tensors(out, other_out, ReadWrite),
            ImportedInput::tensors(x, other_x, Read).end_pointers(EndPointers::Present),
        ];
        // SAFETY: each test's graphs touch just their set, and the kernel is never unloaded.
        unsafe {
            self.stream
                .graph()
                .keep_graph()
                .import(captures.each_ref().map(TheirGraph::raw), &inputs)
        }
    }

    /// Replays on fresh sets, with all earlier ones freed, and then nested in another graph. Returns
    /// how often the first of those built the graph again.
    fn check(self, mut graph: Graph, expected: impl Fn(u32) -> [u32; 8]) -> Result<u64> {
        let (Self { stream, sets: [mut bound, second], .. }, mut builds) = (self, 0);
        let context = stream.context();
        drop(second);
        for n in [10, 20, 30, 40] {
            if n == 30 {
                graph = stream
                    .graph()
                    .replaceable()
                    .capture(|s| s.zero(&bound[0]).and(graph.replay()))?
                    .0;
            }
            let (next, before) = (set(&stream, n)?, context.stats().graphs.instantiations);
            graph.replace_strict(&Vec::from_iter(bound.iter().zip(&next)))?;
            bound = next;
            context.synchronize().and(context.trim())?;
            graph.replay()?;
            assert_eq!(bound[0].to_vec::<u32>()?, expected(n), "on the set from {n}");
            builds += context.stats().graphs.instantiations - before;
        }
        Ok(builds)
    }
}

pub(crate) fn kernels_in_both_forms_are_patched(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let number = at(&scene.sets[0][1], 0);
    let graph = scene.import(|set| {
        scene.theirs.capture(|_| {
            scene.theirs.launch(1, Form::Pointers, Sum { number, ..sum(set, 0, 0) });
            scene.theirs.launch(1, Form::Buffer, sum(set, 4, 3));
        })
    })?;
    assert_eq!(graph.warnings(), [CaptureWarning::LookAlike { input: 1, node: 0 }]);
    let (low, high) = (number as u32, (number >> 32) as u32);
    assert_eq!(scene.check(graph, |n| [4 * n + 6, 0, low, high, n + 3, 0, 0, 0])?, 0);
    Ok(())
}

pub(crate) fn copies_and_memsets_are_patched(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let graph = scene.import(|[out, x]| {
        // SAFETY: each range is within its tensor.
        scene.theirs.capture(|stream| unsafe {
            driver!(cuMemsetD32Async(at(out, 4), 7, 3, stream));
            driver!(cuMemcpyAsync(at(out, 8), at(x, 12), 4, stream));
            driver!(cuMemcpyDtoDAsync_v2(at(out, 24), at(x, 0), 8, stream));
        })
    })?;
    assert_eq!(scene.check(graph, |n| [0, 7, n + 3, 7, 0, 0, n, n + 1])?, 0);
    Ok(())
}

/// A real driver cannot patch such a node, so the graph is built again, from a copy that names
/// memory which has been freed.
pub(crate) fn a_copy_of_rows_follows_its_inputs(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let graph = scene.import(|[out, x]| {
        let (device, host, array) = (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), null_mut());
        #[rustfmt::skip]
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 4, srcY: 0, srcMemoryType: device, srcHost: host, srcDevice: at(x, 0), srcArray: array, srcPitch: 8,
            dstXInBytes: 0, dstY: 1, dstMemoryType: device, dstHost: host, dstDevice: at(out, 0), dstArray: array, dstPitch: 12,
            WidthInBytes: 4, Height: 2,
        };
        // SAFETY: each row is within its tensor.
        scene.theirs.capture(|stream| unsafe { driver!(cuMemcpy2DAsync_v2(&raw const copy, stream)) })
    })?;
    scene.check(graph, |n| [0, 0, 0, n + 1, 0, 0, n + 3, 0]).map(drop)
}

fn holding(child: &TheirGraph) -> TheirGraph {
    let (parent, mut node) = (TheirGraph::new(), null_mut::<()>());
    // SAFETY: both graphs are alive, and the call writes one node.
    unsafe { driver!(cuGraphAddChildGraphNode(&raw mut node, parent.0, 0, 0, child.0)) };
    parent
}

pub(crate) fn child_graphs_and_library_kernels_are_patched(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let graph = scene.import(|set| {
        let innermost = TheirGraph::new();
        scene.theirs.add_kernel(&innermost, Form::Buffer, sum(set, 0, 1));
        let outermost = holding(&holding(&innermost));
        scene.theirs.add_kernel(&outermost, Form::Pointers, sum(set, 4, 2));
        outermost
    })?;
    assert_eq!(scene.check(graph, |n| [3 * n + 6, 0, 0, 0, 2 * n + 5, 0, 0, 0])?, 0);
    Ok(())
}

/// A real driver ties a copy node to its allocation, and crashes if that has gone when it next reads
/// the node, as it does to build a graph or to update a child.
pub(crate) fn an_input_is_allocated_again_at_its_address(bench: &Bench) -> Result<()> {
    let Scene { stream, theirs, sets } = Scene::open(bench)?;
    let size = ByteSize::mib(24);
    let allocate = |value: u32| {
        let mut start = 0_u64;
        // SAFETY: the first call writes one address, and the second fills a word there.
        unsafe {
            driver!(cuMemAlloc_v2(&raw mut start, size.get()));
            driver!(cuMemsetD32_v2(start, value, 1));
            driver!(cuCtxSynchronize());
        }
        DeviceAddress::new(start)
    };
    let ([[out, _], [other_out, _]], mut sources) = (&sets, [allocate(1), allocate(2)]);
    let captures = [(out, sources[0]), (other_out, sources[1])].map(|(out, source)| {
        // SAFETY: each range is within its buffer.
        holding(&theirs.capture(|stream| unsafe {
            driver!(cuMemcpyAsync(source.get() + 4, source.get(), 4, stream));
            driver!(cuMemcpyAsync(at(out, 0), source.get() + 4, 4, stream));
        }))
    });
    let inputs = [
        ImportedInput::tensors(out, other_out, ReadWrite),
        ImportedInput::addresses(sources[0], sources[1], size).end_pointers(EndPointers::Absent),
    ];
    // SAFETY: the graphs touch just these inputs. The source is freed while no work uses it, and is
    // relocated before any other call.
    let mut graph = unsafe {
        let mut graph = stream.graph().import(captures.each_ref().map(TheirGraph::raw), &inputs)?;
        driver!(cuMemFree_v2(sources[0].get()));
        sources[0] = allocate(3);
        graph.relocate(&sources[..1]).map(|()| graph)
    }?;
    graph.replace_strict(&[(out, other_out)])?;
    graph.replay()?;
    assert_eq!(other_out.to_vec::<u32>()?[0], 3);
    Ok(())
}

const COOPERATIVE: usize = 2;
const PROGRAMMATIC: u64 = 0x01_00_01;

/// Two launches with an edge that has `data`, and then a cooperative one.
fn with_edge(scene: &Scene, set: &Set, data: u64) -> TheirGraph {
    let (graph, on) = (TheirGraph::new(), [1_u64, 0, 0, 0, 0, 0, 0, 0]);
    let add = |to| scene.theirs.add_kernel(&graph, Form::Pointers, sum(set, to, 0));
    let ([first, second, last], data) = ([0, 4, 4].map(add), [data, 0]);
    let (from, to) = ([first, second], [second, last]);
    // SAFETY: the nodes are the graph's, and each list has two items.
    unsafe {
        driver!(cuGraphAddDependencies_v2(
            graph.0,
            &raw const from,
            &raw const to,
            &raw const data,
            2
        ));
        driver!(cuGraphKernelNodeSetAttribute(last, COOPERATIVE, &raw const on));
    }
    graph
}

pub(crate) fn attributes_and_edge_data_survive(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let mut graph = scene.import(|set| with_edge(&scene, set, PROGRAMMATIC))?;
    let next = set(&scene.stream, 5)?;
    graph.replace_strict(&Vec::from_iter(scene.sets[0].iter().zip(&next)))?;
    // This builds a graph whose nodes were edited before it was instantiated.
    let (mut graph, ()) = scene.stream.graph().keep_graph().capture(|_| graph.replay())?;
    let raw = graph.raw_graph()?.as_ptr();
    let (mut nodes, mut ends): ([Object; 3], [[Object; 2]; 2]) =
        ([null_mut(); 3], [[null_mut(); 2]; 2]);
    let (mut counts, mut data, mut value) = ([3_usize, 2], [0_u64; 2], [0_u32; 16]);
    // SAFETY: the graph is alive, and each list has the room that is given for it.
    unsafe {
        driver!(cuGraphGetNodes(raw, &raw mut nodes, &raw mut counts[0]));
        driver!(cuGraphGetEdges_v2(
            raw,
            &raw mut ends[0],
            &raw mut ends[1],
            &raw mut data,
            &raw mut counts[1]
        ));
        driver!(cuGraphKernelNodeGetAttribute(nodes[2], COOPERATIVE, &raw mut value));
    }
    assert_eq!((data[0] | data[1], value[0]), (PROGRAMMATIC, 1));
    graph.replay()?;
    assert_eq!(next[0].to_vec::<u32>()?, [26, 0, 0, 0, 26, 0, 0, 0]);
    Ok(())
}

pub(crate) fn other_work_is_refused_by_name(bench: &Bench) -> Result<()> {
    let scene = Scene::open(bench)?;
    let (theirs, invalid) = (&scene.theirs, ErrorKind::InvalidArgument);
    let is_first = |set: &Set| std::ptr::eq(set, &scene.sets[0]);
    let grids = scene.import(|set| {
        theirs
            .capture(|_| theirs.launch(1 + u32::from(is_first(set)), Form::Buffer, sum(set, 0, 0)))
    });
    assert_fails(grids, invalid, "node 0 (kernel `sum`): the first has function");
    let edges =
        scene.import(|set| with_edge(&scene, set, if is_first(set) { PROGRAMMATIC } else { 0 }));
    assert_fails(edges, invalid, "node 1 (kernel `sum`)");
    let allocates = scene.import(|_| {
        let mut start = 0_u64;
        // SAFETY: the first call writes one address, which the second frees.
        theirs.capture(|stream| unsafe {
            driver!(cuMemAllocAsync(&raw mut start, 256, stream));
            driver!(cuMemFreeAsync(start, stream));
        })
    });
    assert_fails(allocates, ErrorKind::Unsupported, "memory allocation node");
    let mut empty = scene.import(|_| TheirGraph::new())?;
    assert_eq!(empty.warnings()[0], CaptureWarning::Empty);
    empty.replay()
}
