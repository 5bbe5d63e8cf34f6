//! Prints the modelled cost of a `lazy` or a `sync` `munmap`, as the bundled `bench` would.

use pagoda_model::unmap_messages;

fn main() -> Result<(), String> {
    let mode = std::env::args().nth(1).filter(|mode| mode == "lazy" || mode == "sync");
    let mode = mode.ok_or("usage: unmap-messages lazy|sync")?;
    println!("# {mode}");
    for cpus in (1..=7).map(|power| 1 << power) {
        let messages = unmap_messages(cpus, mode == "lazy")?;
        let each = |count| count as f64 / messages.unmaps as f64;
        println!("interrupts, {cpus} CPUs\t\t{}", each(messages.interrupts));
        println!("sweeps, {cpus} CPUs\t\t{}", each(messages.sweeps));
    }
    Ok(())
}
