//! The plugin is killed before its first system call, then before its second, and so on to the last.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::ptr::null_mut;

use nix::libc::{self, c_void};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use podwire_kernel::route::Rtnl;

use crate::support::{Call, DUAL_STACK, Node, Pod, exchange};

/// Says whether the plugin lived long enough to be killed.
#[allow(clippy::zombie_processes, reason = "`waitpid` reaps a plugin that exits")]
fn kill_after(mut call: Call, system_calls: usize) -> bool {
    let trace = |request, process: i32| {
        // SAFETY: neither request that is made here takes a pointer.
        let result = unsafe { libc::ptrace(request, process, null_mut::<c_void>(), null_mut::<c_void>()) };
        nix::Error::result(result).map(drop).map_err(std::io::Error::from)
    };
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { call.command.pre_exec(move || trace(libc::PTRACE_TRACEME, 0)) };
    let node = call.node;
    let run = || {
        let mut child = call.spawn();
        let process = Pid::from_raw(child.id() as i32);
        // It stops once at its start, and then on entering and on leaving each call.
        for stop in 0.. {
            if let WaitStatus::Exited(_, code) = waitpid(process, None).unwrap() {
                assert_eq!(code, 0);
                return false;
            }
            if stop == 2 * system_calls {
                break;
            }
            trace(libc::PTRACE_SYSCALL, process.as_raw()).unwrap();
        }
        child.kill().unwrap();
        child.wait().unwrap();
        true
    };
    node.netns.run(run).unwrap()
}

/// Has one IPv4 address left, so that a single leak shows.
fn crowded_node() -> (Node, Vec<Pod>) {
    let node = Node::new(&["10.244.1.0/29", DUAL_STACK[1]]);
    let bystanders: Vec<_> = (0..4).map(Pod::new).collect();
    bystanders.iter().for_each(|pod| _ = node.add(pod));
    (node, bystanders)
}

#[test]
fn rt_15_del_cleans_up_after_an_add_killed_at_any_point() {
    let ((node, bystanders), pod) = (crowded_node(), Pod::new("victim"));
    let mut half_wired = 0;
    for system_calls in 0.. {
        if !kill_after(node.call("ADD", &pod), system_calls) {
            break;
        }
        half_wired += node.pod_links() - 4;
        node.delete(&pod);
        node.assert_holds(4);
    }
    assert!(half_wired > 20, "only {half_wired} kills came after the link was made");
    exchange(&pod.netns, &bystanders[0].netns, [10, 244, 1, 2].into());
}

#[test]
fn rt_15_no_address_leaks_from_a_del_killed_at_any_point_and_not_repeated() {
    let (node, _bystanders) = crowded_node();
    let mut leaks = 0;
    for system_calls in 0.. {
        let pod = Pod::new(format!("victim-{system_calls}"));
        node.add(&pod);
        if !kill_after(node.call("DEL", &pod), system_calls) {
            break;
        }
        leaks += node.leases() - node.pod_links();
        // As the end of the pod's namespace would.
        let mut rtnl = Rtnl::open_in(&pod.netns).unwrap();
        if let Some(link) = rtnl.find_link("eth0").unwrap() {
            rtnl.delete_link(link.index).unwrap();
        }
    }
    assert!(leaks > 0, "no kill came between the removal of the link and of its lease");
    assert_eq!(node.recover().len(), 4);
}
