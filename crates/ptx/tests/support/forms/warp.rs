//! The forms that touch memory, or that threads run together.

use super::{Bound, Form, class, expand};

pub(super) fn forms() -> Vec<Form> {
    let mut forms = Vec::new();
    [exchanges, accesses, atomics, matrices].iter().for_each(|add| add(&mut forms));
    forms
}

fn exchanges(forms: &mut Vec<Form>) {
    for opcode in expand("shfl.sync {.up,.down,.bfly,.idx} .b32") {
        let body = format!("{opcode} %dw0|%dp1, %w0, %w1, %w2, -1;");
        forms.push(Form::new(opcode, &["b32", "count", "b32"], body));
    }
    // Each half of the warp is a group of its own.
    let halves = "setp.lt.u32 %q, %lane, 16; selp.b32 %t0, 0xffff, 0xffff0000, %q;";
    let rare = "setp.lt.u32 %p0, %w0, 31;";
    for opcode in expand("vote.sync {.all.pred,.any.pred,.uni.pred,.ballot.b32}") {
        let (first, second) =
            if opcode.ends_with("pred") { ("%dp0", "%dp1") } else { ("%dw0", "%dw2") };
        let body =
            format!("{halves} {rare} {opcode} {first}, %p0, -1; {opcode} {second}, !%p0, %t0;");
        forms.push(Form::new(opcode, &["lane"], body));
    }
    for (ty, input) in [("b32", "%w0"), ("b64", "%x0")] {
        let any = format!("{halves} match.any.sync.{ty} %dw0, {input}, %t0;");
        forms.push(Form::new(format!("match.any.sync.{ty}"), &["few"], any));
        let all = format!(
            "min.u{} {input}, {input}, 1; match.all.sync.{ty} %dw0|%dp1, {input}, -1;",
            &ty[1..]
        );
        forms.push(Form::new(format!("match.all.sync.{ty}"), &["lane"], all));
    }
    let sums = expand("redux.sync {.add,.min,.max} {.u32,.s32}");
    for opcode in sums.into_iter().chain(expand("redux.sync {.and,.or,.xor} .b32")) {
        let body = format!("{halves} {opcode} %dw0, %w0, -1; {opcode} %dw1, %w0, %t0;");
        forms.push(Form::new(opcode, &["s32"], body));
    }
    let others = [
        (
            "bar.red",
            "setp.lt.u32 %q, %w0, 71; bar.red.popc.u32 %dw1, 0, %q; bar.red.and.pred %dp0, 0, %q; bar.red.or.pred %dp1, 1, 64, !%q;",
        ),
        ("activemask", "@%p0 bra SKIP; activemask.b32 %dw0; SKIP: bar.warp.sync -1;"),
        (
            "%lanemask",
            "mov.u32 %dw0, %lanemask_lt; mov.u32 %dw1, %lanemask_le; mov.u32 %dw2, %lanemask_gt; mov.u32 %t0, %lanemask_ge; mov.u32 %t1, %lanemask_eq; add.u32 %dw3, %t0, %t1;",
        ),
        (
            "shfl.diverged",
            "@%p0 bra ODD; shfl.sync.bfly.b32 %dw0, %w0, 1, 31, -1; bra END; ODD: shfl.sync.bfly.b32 %dw1, %lane, 2, 31, -1; END:",
        ),
        (
            "isspacep",
            "cvt.u64.u32 %y0, %sh; cvta.shared.u64 %y0, %y0; selp.b64 %y0, %y0, %in, %p0; isspacep.shared %dp0, %y0; isspacep.global %dp1, %y0;",
        ),
        (
            "brx.idx",
            "and.b32 %t0, %w0, 1; T: .branchtargets A, B; brx.idx %t0, T; A: mov.b32 %dw0, 5; B: add.u32 %dw0, %dw0, 1;",
        ),
    ];
    forms.extend(others.map(|(name, body)| Form::new(name, &["count"], body)));
}

fn accesses(forms: &mut Vec<Form>) {
    let spaces = [(".global", "%out"), ("", "%out"), (".shared", "%sh"), (".local", "own")];
    for (space, at) in spaces {
        let fill = format!(".local .align 16 .b8 own[16]; st{space}.v2.b64 [{at}], {{%x0, %x1}};");
        for ty in ["u8", "s8", "u16", "s16", "u32", "s32", "b64"] {
            let body = format!(
                "{fill} st{space}.{ty} [{at}+8], %x2; ld{space}.{ty} %dx0, [{at}]; ld{space}.b64 %dx1, [{at}+8];"
            );
            forms.push(Form::new(format!("ld+st{space}.{ty}"), &["b64"; 3], body));
        }
        for ty in ["s8", "u16", "b32"] {
            let body = format!(
                "{fill} st{space}.v2.{ty} [{at}], {{%w2, %w3}}; ld{space}.v4.{ty} {{%dw3, %dw2, %dw1, %dw0}}, [{at}];"
            );
            forms.push(Form::new(format!("ld+st{space}.v4.{ty}"), &["b64"; 4], body));
        }
    }
    for (cache, size) in [("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)] {
        for (name, read) in [("", ""), (".partly", ", %t0"), (".ignoring", ", %p2")] {
            let body = format!(
                "st.shared.v2.b64 [%sh], {{%x3, %x3}}; min.u32 %t0, %w2, {size}; and.b32 %t0, %t0, 28;
                cp.async.{cache}.shared.global [%sh], [%in], {size}{read}; cp.async.commit_group;
                cp.async.wait_group 0; ld.shared.v2.b64 {{%dx0, %dx1}}, [%sh];"
            );
            forms.push(Form::new(
                format!("cp.async.{cache}.{size}{name}"),
                &["b64", "b64", "lane", "b64"],
                body,
            ));
        }
    }
}

fn atomics(forms: &mut Vec<Form>) {
    let updates = [
        ("{add,min,max}", &["u32", "s32", "u64"][..]),
        ("{min,max}", &["s64"]),
        ("{inc,dec}", &["u32"]),
        ("{and,or,xor,exch,cas}", &["b32", "b64"]),
        ("cas", &["b16"]),
        ("add", &["f32", "f64"]),
        ("add.noftz", &["f16", "f16x2", "bf16", "bf16x2"]),
    ];
    for (space, at) in [("global", "%out"), ("shared", "%sh")] {
        for (pattern, types) in updates {
            for (&ty, update) in
                types.iter().flat_map(|ty| expand(pattern).into_iter().map(move |u| (ty, u)))
            {
                let r = class(ty);
                let (width, last) = match r {
                    'h' => (16, "%dh1"),
                    'w' => (32, "%dw2"),
                    _ => (64, "%dx1"),
                };
                let swap = if update == "cas" { format!(", %{r}2") } else { String::new() };
                let mut steps = vec![("atom", format!("%d{r}0, [{at}], %{r}1{swap}"))];
                steps.extend(
                    (update != "cas" && update != "exch")
                        .then(|| ("red", format!("[{at}], %{r}1"))),
                );
                for (name, operands) in steps {
                    let opcode = format!("{name}.{space}.{update}.{ty}");
                    let body = format!(
                        "st.{space}.v2.b64 [{at}], {{%x0, %x0}}; ld.volatile.global.b{width} %{r}1, [%in+8]; {opcode} {operands}; ld.{space}.b{width} {last}, [{at}];"
                    );
                    let bound = if ty == "f64" { Bound::AnyNan } else { Bound::Exact };
                    forms.push(Form { bound, ..Form::new(opcode, &[ty; 3], body) });
                }
            }
        }
    }
    let contended = "mov.u32 %t0, tile; st.shared.u32 [%sh], 0; bar.sync 0; red.shared.add.u32 [%t0], %w0; bar.sync 0; ld.shared.u32 %dw0, [%t0];";
    forms.push(Form::new("red.contended", &["u32"], contended));
}

/// `{name0, name1, ..}`, counting from `first`.
fn vector(name: &str, first: usize, count: usize) -> String {
    format!(
        "{{{}}}",
        Vec::from_iter((first..first + count).map(|i| format!("{name}{i}"))).join(", ")
    )
}

fn matrices(forms: &mut Vec<Form>) {
    for count in [1, 2, 4] {
        for opcode in
            expand(&format!("ldmatrix.sync.aligned.m8n8.x{count} {{,.trans}} .shared.b16"))
        {
            let outputs = vector("%dw", 0, count);
            let body = format!(
                "st.shared.v2.b64 [%sh], {{%x0, %x1}}; bar.sync 0; {opcode} {outputs}, [%sh];"
            );
            forms.push(Form::new(opcode, &["b64", "b64"], body));
        }
    }
    // The shape, the types of the sum and the factors, and the registers of A, B and C.
    let products = [
        ("m16n8k8", "f32", "f16", [2, 1, 4]),
        ("m16n8k16", "f32", "f16", [4, 2, 4]),
        ("m16n8k8", "f16", "f16", [2, 1, 2]),
        ("m16n8k16", "f16", "f16", [4, 2, 2]),
        ("m16n8k8", "f32", "bf16", [2, 1, 4]),
        ("m16n8k16", "f32", "bf16", [4, 2, 4]),
        ("m16n8k4", "f32", "tf32", [2, 1, 4]),
        ("m16n8k8", "f32", "tf32", [4, 2, 4]),
        ("m8n8k16", "s32", "", [1, 1, 2]),
        ("m16n8k16", "s32", "", [2, 1, 4]),
        ("m16n8k32", "s32", "", [4, 2, 4]),
    ];
    for (shape, sum, factor, [a, b, c]) in products {
        let types = match factor {
            "" => "{,.satfinite} .s32 {.s8,.u8} {.s8,.u8} .s32".into(),
            _ => format!(".{sum}.{factor}.{factor}.{sum}"),
        };
        let kind = |ty| match ty {
            "f16" => "small f16",
            "bf16" => "small bf16",
            "f32" | "tf32" => "small f32",
            _ => "s64",
        };
        for opcode in expand(&format!("mma.sync.aligned.{shape}.row.col {types}")) {
            let addends = ["%t6", "%t7", "%t7", "%t6"][..c].join(", ");
            let unpack = (0..4).map(|i| format!("mov.b64 {}, %x{i};", vector("%t", 2 * i, 2)));
            let (d, a, b) = (vector("%dw", 0, c), vector("%t", 0, a), vector("%t", 4, b));
            let body =
                format!("{} {opcode} {d}, {a}, {b}, {{{addends}}};", String::from_iter(unpack));
            let form =
                Form::new(opcode, &[kind(factor), kind(factor), kind(factor), kind(sum)], body);
            // The ISA leaves the rounding of a sum open. Its terms here are below 4.
            forms.push(match sum {
                "f32" => form.near(sum, 2_f64.powi(-22), 2_f64.powi(-18)),
                "f16" => form.near(sum, 2_f64.powi(-10), 2_f64.powi(-18)),
                _ => form,
            });
        }
    }
    let opcode = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64";
    let body = format!("{opcode} {{%dx0, %dx1}}, {{%x0}}, {{%x1}}, {{%x2, %x3}};");
    forms.push(Form::new(opcode, &["small f64"; 4], body));
}
