//! The forms that each thread computes alone.

use super::{Form, class, expand};

const INTEGERS: [&str; 6] = ["u16", "s16", "u32", "s32", "u64", "s64"];
const ROUNDINGS: &str = "{.rn,.rz,.rm,.rp}";

#[derive(Default)]
struct List(Vec<Form>);

impl List {
    fn add(&mut self, pattern: &str, result: &str, inputs: &[&'static str]) {
        self.0
            .extend(expand(pattern).into_iter().map(|opcode| Form::plain(opcode, result, inputs)));
    }

    /// Forms whose result and `count` operands are all of type `ty`, with which the opcode ends.
    fn same(&mut self, pattern: &str, ty: &'static str, count: usize) {
        self.add(&format!("{pattern} .{ty}"), ty, &[ty; 4][..count]);
    }

    fn approximate(&mut self, pattern: &str, inputs: &[&'static str], bits: f64, absolute: f64) {
        let ty = inputs[0].trim_start_matches("small ");
        let form = |opcode| Form::plain(opcode, ty, inputs).near(ty, (-bits).exp2(), absolute);
        self.0.extend(expand(&format!("{pattern} .{ty}")).into_iter().map(form));
    }
}

pub(super) fn forms() -> Vec<Form> {
    let mut list = List::default();
    [integers, bits, floats, approximations, comparisons, conversions]
        .iter()
        .for_each(|add| add(&mut list));
    list.0
}

fn integers(list: &mut List) {
    for ty in INTEGERS {
        list.same("{add,sub,mul.lo,mul.hi,div,rem,min,max}", ty, 2);
        list.same("{mad.lo,mad.hi,sad}", ty, 3);
        if ty.starts_with('s') {
            list.same("{neg,abs}", ty, 1);
        }
    }
    for (ty, wide) in [("u16", "u32"), ("s16", "s32"), ("u32", "u64"), ("s32", "s64")] {
        list.add(&format!("mul.wide.{ty}"), wide, &[ty, ty]);
        list.add(&format!("mad.wide.{ty}"), wide, &[ty, ty, wide]);
    }
    list.same("{add.sat,sub.sat}", "s32", 2);
    list.same("{mad,mad24} .hi.sat", "s32", 3);
    for ty in ["u32", "s32"] {
        list.same("mul24 {.lo,.hi}", ty, 2);
        list.same("mad24 {.lo,.hi}", ty, 3);
        list.same("{dp4a,dp2a.lo,dp2a.hi} {.u32,.s32}", ty, 3);
        list.add(&format!("szext {{.clamp,.wrap}} .{ty}"), ty, &[ty, "count"]);
    }
    for ty in ["u32", "s32", "u64", "s64"] {
        let r = class(ty);
        let chains = [
            ("add.cc", "addc", "addc", ""),
            ("sub.cc", "subc", "subc", ""),
            ("mad.lo.cc", "madc.hi", "addc", ", %R1"),
            ("mad.hi.cc", "madc.lo", "addc", ", %R1"),
        ];
        for (first, second, last, more) in chains {
            let body = format!(
                "{first}.{ty} %dR0, %R0, %R1{more}; {second}.cc.{ty} %R3, %R2, %R3{more};
                {last}.{ty} %R3, %R3, 0; xor.b{} %dR0, %dR0, %R3;",
                &ty[1..]
            );
            let name = format!("{first}.{ty}+{second}.cc");
            list.0.push(Form::new(name, &[ty; 4], body.replace('R', &r.to_string())));
        }
        list.add(&format!("bfind {{,.shiftamt}} .{ty}"), "u32", &[ty]);
        list.add(&format!("bfe.{ty}"), ty, &[ty, "count", "count"]);
    }
}

fn bits(list: &mut List) {
    for ty in ["pred", "b16", "b32", "b64"] {
        list.same("{and,or,xor}", ty, 2);
        list.same("{not,mov}", ty, 1);
    }
    for ty in ["b16", "b32", "b64"] {
        list.same("cnot", ty, 1);
        list.add(&format!("{{shl,shr}} .{ty}"), ty, &[ty, "count"]);
    }
    for ty in INTEGERS {
        list.add(&format!("shr.{ty}"), ty, &[ty, "u32"]);
    }
    for ty in ["b32", "b64"] {
        list.add(&format!("{{popc,clz}} .{ty}"), "u32", &[ty]);
        list.same("brev", ty, 1);
        list.add(&format!("bfi.{ty}"), ty, &[ty, ty, "count", "count"]);
    }
    list.add("shf {.l,.r} {.clamp,.wrap} .b32", "b32", &["b32", "b32", "count"]);
    list.add("bmsk {.clamp,.wrap} .b32", "b32", &["count", "count"]);
    list.add("prmt.b32 {,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "b32", &["b32"; 3]);
    let others = [
        ("lop3.b32", "lop3.b32 %dw0, %w0, %w1, %w2, 0x1b; lop3.b32 %dw1, %w0, %w1, %w2, 0xca;"),
        ("fns.b32", "and.b32 %w1, %w1, 31; shr.s32 %w2, %w2, 28; fns.b32 %dw0, %w0, %w1, %w2;"),
        ("mov.pack", "mov.b64 %dx0, {%h0, %h1, %h2, %h3}; mov.b32 %dw2, {%h1, %h0};"),
        ("mov.unpack", "mov.b64 {%dh0, _, %dh1, _}, %x0; mov.b64 {%dw1, %dw3}, %x1;"),
    ];
    list.0.extend(others.map(|(name, body)| Form::new(name, &["b64", "b64", "b32", "b32"], body)));
}

fn floats(list: &mut List) {
    for (ty, ftz, sat) in [("f32", "{,.ftz}", "{,.sat}"), ("f64", "", "")] {
        list.same(&format!("{{add,sub,mul}} {{,.rn,.rz,.rm,.rp}} {ftz} {sat}"), ty, 2);
        list.same(&format!("{{fma,mad}} {ROUNDINGS} {ftz} {sat}"), ty, 3);
        list.same(&format!("div {ROUNDINGS} {ftz}"), ty, 2);
        list.same(&format!("{{rcp,sqrt}} {ROUNDINGS} {ftz}"), ty, 1);
        list.same(&format!("{{neg,abs}} {ftz}"), ty, 1);
        list.same("copysign", ty, 2);
        let classes = "{.finite,.infinite,.number,.notanumber,.normal,.subnormal}";
        list.add(&format!("testp {classes} .{ty}"), "pred", &[ty]);
    }
    list.same("{min,max}", "f64", 2);
    list.same("{min,max} {,.ftz} {,.NaN}", "f32", 2);
    for ty in ["f16", "f16x2"] {
        list.same("{add,sub,mul} {,.rn} {,.ftz} {,.sat}", ty, 2);
        list.same("fma.rn {,.ftz} {,.sat,.relu}", ty, 3);
        list.same("{neg,abs} {,.ftz}", ty, 1);
        list.same("{min,max} {,.ftz} {,.NaN}", ty, 2);
    }
    for ty in ["bf16", "bf16x2"] {
        list.same("{add,sub,mul} {,.rn}", ty, 2);
        list.same("fma.rn {,.relu}", ty, 3);
        list.same("{neg,abs}", ty, 1);
        list.same("{min,max} {,.NaN}", ty, 2);
    }
    for ty in ["f32", "f16", "bf16x2"] {
        list.same("{min,max} {,.NaN} .xorsign.abs", ty, 2);
    }
}

/// Each bound is the ISA's, plus the half unit in the last place of the interpreter's own rounding.
fn approximations(list: &mut List) {
    let tiny = 2_f64.powi(-148);
    list.approximate("div {.approx,.full} {,.ftz}", &["f32", "f32"], 21.6, tiny);
    list.approximate("{rcp,sqrt} .approx {,.ftz}", &["f32"], 22.4, tiny);
    list.approximate("{rsqrt,ex2} .approx {,.ftz}", &["f32"], 21.6, tiny);
    list.approximate("lg2.approx {,.ftz}", &["f32"], 21.6, 2_f64.powi(-22));
    list.approximate("{sin,cos} .approx {,.ftz}", &["small f32"], 24.0, (-20.5_f64).exp2());
    list.approximate("tanh.approx", &["f32"], 11.0, tiny);
    list.approximate("rsqrt.approx", &["f64"], 51.0, 0.0);
    list.approximate("{rcp,rsqrt} .approx.ftz", &["f64"], 19.0, 0.0);
    for (half, brain) in [("f16", "bf16"), ("f16x2", "bf16x2")] {
        list.approximate("ex2.approx", &[half], 9.3, 2_f64.powi(-24));
        list.approximate("ex2.approx.ftz", &[brain], 6.4, 0.0);
        list.approximate("tanh.approx", &[half], 11.0, (-10.987_f64).exp2());
        list.approximate("tanh.approx", &[brain], 8.0, 2_f64.powi(-8));
    }
}

fn comparisons(list: &mut List) {
    const ORDERED: &str = "{.eq,.ne,.lt,.le,.gt,.ge}";
    const ALL: &str = "{.eq,.ne,.lt,.le,.gt,.ge,.equ,.neu,.ltu,.leu,.gtu,.geu,.num,.nan}";
    for ty in INTEGERS {
        list.add(&format!("setp {ORDERED} .{ty}"), "pred", &[ty, ty]);
        list.add(&format!("selp.{ty}"), ty, &[ty, ty, "pred"]);
    }
    list.add("setp {.lo,.ls,.hi,.hs} .u32", "pred", &["u32", "u32"]);
    list.add("setp {.eq,.ne} .b64", "pred", &["b64", "b64"]);
    for (ty, ftz) in [("f16", "{,.ftz}"), ("bf16", ""), ("f32", "{,.ftz}"), ("f64", "")] {
        list.add(&format!("setp {ALL} {ftz} .{ty}"), "pred", &[ty, ty]);
    }
    for ty in ["s32", "f32", "f16x2", "bf16x2"] {
        for opcode in expand(&format!("setp {{.lt,.ne}} {{.and,.or,.xor}} .{ty}")) {
            let body = format!("{opcode} %dp0|%dp1, %w0, %w1, !%p2;");
            list.0.push(Form::new(opcode, &[ty, ty, "pred"], body));
        }
    }
    let pairs = "u32.s32 s32.u64 f32.f32 u32.f64 f32.s16 f16.f16 f16.f32 u16.f16 u32.f16 \
        f16x2.f16x2 u32.f16x2 bf16.f32 u32.bf16 bf16x2.bf16x2 u32.bf16x2";
    for (to, from) in pairs.split(' ').filter_map(|pair| pair.split_once('.')) {
        list.add(&format!("set {{.eq,.lt,.ge}} .{to}.{from}"), to, &[from, from]);
        list.add(&format!("set.gt.xor.{to}.{from}"), to, &[from, from, "pred"]);
    }
    list.add("slct.b32.s32", "b32", &["b32", "b32", "s32"]);
    list.add("slct {,.ftz} .b64.f32", "b64", &["b64", "b64", "f32"]);
}

fn conversions(list: &mut List) {
    const WHOLE: &str = "{.rni,.rzi,.rmi,.rpi}";
    let integers = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"];
    let bits = |ty: &str| ty[1..].parse::<u32>().unwrap_or(0);
    for integer in integers {
        for from in integers {
            list.add(&format!("cvt.{integer}.{from}"), integer, &[from]);
            let holds_all = match (integer.starts_with('s'), from.starts_with('s')) {
                (true, false) => bits(integer) > bits(from),
                (to_signed, from_signed) => to_signed == from_signed && bits(integer) >= bits(from),
            };
            if !holds_all {
                list.add(&format!("cvt.sat.{integer}.{from}"), integer, &[from]);
            }
        }
        for float in ["f16", "bf16", "f32", "f64"] {
            if float != "bf16" || bits(integer) > 8 {
                list.add(&format!("cvt {WHOLE} .{integer}.{float}"), integer, &[float]);
                list.add(&format!("cvt {ROUNDINGS} .{float}.{integer}"), float, &[integer]);
            }
        }
    }
    list.add(&format!("cvt {WHOLE} .ftz.s32.f32"), "s32", &["f32"]);
    list.add("cvt.rn.sat.f32.s32", "f32", &["s32"]);
    for (to, from) in [("f16", "f32"), ("f16", "f64"), ("f32", "f64")] {
        list.add(&format!("cvt {ROUNDINGS} {{,.sat}} .{to}.{from}"), to, &[from]);
        list.add(&format!("cvt {{,.sat}} .{from}.{to}"), from, &[to]);
    }
    for from in ["f32", "f64"] {
        list.add(&format!("cvt {ROUNDINGS} .bf16.{from}"), "bf16", &[from]);
        list.add(&format!("cvt.{from}.bf16"), from, &["bf16"]);
    }
    list.add("cvt.rn.bf16.f16", "bf16", &["f16"]);
    list.add("cvt.rn.f16.bf16", "f16", &["bf16"]);
    list.add(&format!("cvt {ROUNDINGS} .ftz.f32.f64"), "f32", &["f64"]);
    list.add(&format!("cvt {ROUNDINGS} .ftz.f16.f32"), "f16", &["f32"]);
    list.add("cvt.ftz.f64.f32", "f64", &["f32"]);
    list.add("cvt {.ftz,.rmi.ftz,.rpi.ftz} .f32.f32", "f32", &["f32"]);
    for ty in ["f16", "bf16", "f32", "f64"] {
        list.add(&format!("cvt {WHOLE} .{ty}.{ty}"), ty, &[ty]);
        if ty != "bf16" {
            list.add(&format!("cvt.sat.{ty}.{ty}"), ty, &[ty]);
        }
    }
    for (half, pair) in [("f16", "f16x2"), ("bf16", "bf16x2")] {
        let narrow = "cvt {.rn,.rz} {.relu,.satfinite,.relu.satfinite}";
        list.add(&format!("{narrow} .{half}.f32"), half, &["f32"]);
        list.add(&format!("cvt {{.rn,.rz}} {{,.relu,.satfinite}} .{pair}.f32"), pair, &["f32"; 2]);
    }
    list.add("cvt {.rna,.rn,.rz} .tf32.f32", "b32", &["f32"]);
}
