//! Runs each supported form of instruction in the interpreter and on a GPU, and compares them.
//!
//! `--save DIR` keeps the GPU's results, with the digests that `tests/recorded.txt` is a copy of.
//! `--replay DIR` compares with results that were kept, and needs no GPU.

mod gpu;
#[path = "../../tests/support/mod.rs"]
mod support;

use gpu::Gpu;
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use support::forms::Form;

/// A few of the threads in which the interpreter's results differ from the GPU's.
fn differences(form: &Form, real: &[u8]) -> Result<Vec<String>, Box<dyn Error>> {
    let (ours, real, inputs) =
        (form.results(&form.interpret()?), form.results(real), form.values());
    let wrong: Vec<_> = (0..ours.len()).filter(|&i| !form.agrees(ours[i], real[i])).collect();
    let line = |&i: &usize| {
        let (inputs, count) = (inputs[i / 2], wrong.len());
        format!("{inputs:x?} gives {:x}, and {:x} on the GPU (1 of {count})", ours[i], real[i])
    };
    Ok(wrong.iter().step_by(wrong.len().div_ceil(3).max(1)).map(line).collect())
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (save, replay) = match &args[..] {
        [] => (None, None),
        [flag, folder] if flag == "--save" => (Some(Path::new(folder)), None),
        [flag, folder] if flag == "--replay" => (None, Some(Path::new(folder))),
        _ => return Err("usage: compare_gpu [--save DIR | --replay DIR]".into()),
    };
    let gpu = match replay.is_none().then(Gpu::open).transpose() {
        Ok(gpu) => gpu,
        Err(reason) => {
            println!("skipped: {reason}");
            return Ok(ExitCode::SUCCESS);
        }
    };
    save.map(std::fs::create_dir_all).transpose()?;
    let on_gpu = |form: &Form| -> Result<Vec<u8>, Box<dyn Error>> {
        let Some(gpu) = &gpu else {
            return Ok(std::fs::read(replay.unwrap_or(Path::new("")).join(&form.name))?);
        };
        let mut job = form.job();
        // SAFETY: a form's kernel takes the two buffers that its job has.
        unsafe { gpu.run(&mut job) }?;
        Ok(job.args[1].bytes().into())
    };

    let (mut exact, mut near, mut refused, mut failed, mut digests) = (0, 0, 0, 0, String::new());
    for form in Form::all() {
        let real = match on_gpu(&form) {
            Ok(real) => real,
            Err(error) => {
                println!("{}: not run on the GPU: {error}", form.name);
                refused += 1;
                continue;
            }
        };
        save.map(|folder| std::fs::write(folder.join(&form.name), &real)).transpose()?;
        let digest = form.digest(&real);
        digests.extend(digest.map(|digest| format!("{} {digest:08x}\n", form.name)));
        let lines = differences(&form, &real).unwrap_or_else(|error| vec![error.to_string()]);
        lines.iter().for_each(|line| println!("{}: {line}", form.name));
        *match (lines.is_empty(), digest) {
            (false, _) => &mut failed,
            (true, Some(_)) => &mut exact,
            (true, None) => &mut near,
        } += 1;
    }
    save.map(|folder| std::fs::write(folder.join("recorded.txt"), digests)).transpose()?;
    let name = gpu.map_or("saved results".into(), |gpu| gpu.name);
    println!(
        "{name}: {exact} forms exact, {near} within bounds, {failed} differ, {refused} not run"
    );
    Ok(if failed == 0 && exact > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
