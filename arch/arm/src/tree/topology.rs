//! Reads CPUs, their cores and packages, and NUMA nodes from a device tree.

use fdt::Fdt;
use fdt::node::FdtNode;
use pagoda_hal::MAX_CPUS;
use pagoda_support::topology::Topology;

use super::nodes::{cell, number, of_type, regions};

const NODE: &str = "numa-node-id";

pub fn read(tree: &Fdt, topology: &mut Topology) {
    // Each CPU's phandle, in the topology's order.
    let mut handles = heapless::Vec::<_, MAX_CPUS>::new();
    for cpu in of_type(tree, "cpu") {
        let Some(id) = cpu.property("reg").map(|it| number(it.value)) else { continue };
        topology.add_cpu(id, 0, topology.ids.len() as u32);
        cell(cpu, NODE, 0).into_iter().for_each(|domain| topology.place_cpu(id, domain));
        if handles.len() < topology.ids.len() {
            handles.extend([cell(cpu, "phandle", 0)]);
        }
    }
    for memory in of_type(tree, "memory") {
        let Some(domain) = cell(memory, NODE, 0) else { continue };
        regions(memory).for_each(|bytes| topology.place_memory(bytes, domain));
    }
    let index_of = |node: FdtNode| {
        let handle = cell(node, "cpu", 0)?;
        handles.iter().position(|&it| it == Some(handle))
    };
    let groups = tree.find_node("/cpus/cpu-map").into_iter().flat_map(FdtNode::children);
    for (number, group) in groups.enumerate() {
        let package = if group.name.starts_with("socket") { number as u32 } else { 0 };
        place(group, package, &index_of, topology);
    }
}

/// A core's threads take the number of the first of them.
fn place(
    group: FdtNode,
    package: u32,
    index_of: &dyn Fn(FdtNode) -> Option<usize>,
    topology: &mut Topology,
) {
    if !group.name.starts_with("core") {
        return group.children().for_each(|child| place(child, package, index_of, topology));
    }
    let mut core = None;
    for cpu in group.children().chain([group]).filter_map(index_of) {
        let place = &mut topology.places[cpu];
        (place.package, place.core) = (package, *core.get_or_insert(cpu as u32));
    }
}
