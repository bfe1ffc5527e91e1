//! Runs each target in a process of its own, so that the kernel caps its memory and its time.
#![allow(clippy::unwrap_used)]

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, fs, panic, process};

use libtest_mimic::{Arguments, Failed, Trial};
use nix::sys::resource::{RLIM_INFINITY, Resource, UsageWho, getrusage, setrlimit};
use nix::sys::signal::Signal;
use podwire_fuzz::{TARGETS, Target, inputs};

const MEMORY_BYTES: u64 = 256 << 20;
/// For one input. They tell a hang from an answer, and measure nothing.
const CPU_SECONDS: u64 = 10;
const WAITING_SECONDS: u32 = 120;
const CHILD: &str = "--run-target";

fn main() {
    if let [_, flag, name, record] = &Vec::from_iter(env::args())[..]
        && flag == CHILD
    {
        return run(podwire_fuzz::named(name).unwrap(), &fs::File::create(record).unwrap());
    }
    let trials =
        TARGETS.iter().map(|target| Trial::test(format!("fuzz_{}", target.name), || supervise(target)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn supervise(target: &Target) -> Result<(), Failed> {
    let record = tempfile::Builder::new().prefix(target.name).tempfile()?;
    let ended = Command::new(env::current_exe()?).args([CHILD, target.name]).arg(record.path()).output()?;
    let cause = match ended.status.signal().map(Signal::try_from).transpose()? {
        _ if ended.status.success() => return Ok(()),
        Some(Signal::SIGXCPU) => format!("it took over {CPU_SECONDS} seconds of CPU"),
        Some(Signal::SIGALRM) => format!("it waited for over {WAITING_SECONDS} seconds"),
        _ => format!("{:.4000}", String::from_utf8_lossy(&ended.stderr)),
    };
    let (name, input) = (target.name, record.keep()?.1);
    Err(format!("{cause}\nto try that input alone: PODWIRE_INPUT={} ./dev test fuzz_{name}", input.display())
        .into())
}

/// `record` always holds the input that is being tried.
fn run(target: &Target, record: &fs::File) {
    // As in a release build, a panic on any thread ends the process.
    let tell = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        tell(panic);
        process::exit(1);
    }));
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    setrlimit(Resource::RLIMIT_DATA, MEMORY_BYTES, MEMORY_BYTES).unwrap();
    let check = |input: &[u8]| {
        record.write_all_at(input, 0).and_then(|()| record.set_len(input.len() as u64)).unwrap();
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        let used = (usage.user_time() + usage.system_time()).tv_sec().unsigned_abs();
        setrlimit(Resource::RLIMIT_CPU, used + 1 + CPU_SECONDS, RLIM_INFINITY).unwrap();
        nix::unistd::alarm::set(WAITING_SECONDS);
        (target.check)(input)
    };
    if let Some(path) = env::var_os("PODWIRE_INPUT") {
        check(&fs::read(path).unwrap());
        return;
    }
    let samples = (target.samples)();
    samples
        .iter()
        .for_each(|sample| assert!(check(sample), "a sample is refused, so little would be tested"));
    let seed = env::var("PODWIRE_SEED").map_or(1, |seed| seed.parse().expect("PODWIRE_SEED is a number"));
    inputs::seeded(target, &samples, seed).for_each(|input| _ = check(&input));
}
