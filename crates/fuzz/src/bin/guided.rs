//! `guided TARGET CORPUS [OPTIONS]` runs one target under libFuzzer, and `guided` alone lists the targets.
#![allow(unsafe_code, clippy::print_stdout, clippy::unwrap_used)]

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;
use std::{env, fs, panic, process, ptr, slice};

use podwire_fuzz::{TARGETS, Target, inputs};

static CHOSEN: OnceLock<(&Target, Vec<Vec<u8>>)> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *mut c_char,
        check: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, room: usize) -> usize;
}

fn main() {
    let mut arguments = Vec::from_iter(env::args().skip(1));
    let [name, corpus, ..] = &arguments[..] else {
        return TARGETS.iter().for_each(|target| println!("{}", target.name));
    };
    let target = podwire_fuzz::named(name).expect("there is no such target");
    let (_, samples) = CHOSEN.get_or_init(|| (target, (target.samples)()));
    for (index, sample) in samples.iter().enumerate() {
        fs::write(format!("{corpus}/sample-{index}"), sample).unwrap();
    }
    // libFuzzer saves the input when the process aborts.
    let tell = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        tell(panic);
        process::abort();
    }));

    arguments.insert(1, format!("-max_len={}", target.largest));
    let mut count = arguments.len() as c_int;
    let texts = arguments.into_iter().map(|argument| CString::new(argument).unwrap().into_raw());
    let mut pointers = Vec::from_iter(texts.chain([ptr::null_mut()]));
    // SAFETY: these are the arguments of a C `main`, and they outlive the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut count, &mut pointers.as_mut_ptr(), check) });
}

unsafe extern "C" fn check(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer lends that many bytes.
    (CHOSEN.wait().0.check)(unsafe { slice::from_raw_parts(data, size) });
    0
}

/// libFuzzer's own mutations, which know nothing of words and lines, take turns with ours.
#[unsafe(export_name = "LLVMFuzzerCustomMutator")]
unsafe extern "C" fn mutate(data: *mut u8, size: usize, room: usize, seed: u32) -> usize {
    if seed.is_multiple_of(2) {
        // SAFETY: the arguments are libFuzzer's own.
        return unsafe { LLVMFuzzerMutate(data, size, room) };
    }
    // SAFETY: libFuzzer lends `room` bytes, of which the first `size` are the input.
    let buffer = unsafe { slice::from_raw_parts_mut(data, room) };
    let mut input = buffer[..size.min(room)].to_vec();
    inputs::mutate(&mut input, &CHOSEN.wait().1, seed.into());
    input.truncate(room);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
}
