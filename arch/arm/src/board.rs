//! What a device tree or ACPI says of the machine, as one [`Board`].

use core::ops::Range;

use pagoda_abi::serial::SerialLine;
use pagoda_abi::settings::Setting;
use pagoda_support::frame_ranges::FrameRanges;
use pagoda_support::options::CommandLine;
use pagoda_support::screen::Framebuffer;
use pagoda_support::topology::Topology;

/// As many as QEMU's board has.
const VIRTIO_SLOTS: usize = 32;

/// An interrupt, by the GIC's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line(pub u32);

/// Registers are ranges of physical addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gic {
    V2 { distributor: Range<usize>, cpu_interface: Range<usize> },
    V3 { distributor: Range<usize>, redistributors: heapless::Vec<Range<usize>, 4> },
}

/// A PL011.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uart {
    pub registers: Range<usize>,
    pub line: Line,
    pub hertz: Option<u32>,
}

/// A virtio-mmio transport. Only its registers tell whether a device is behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VirtioSlot {
    pub registers: Range<usize>,
    pub line: Line,
}

/// The virtual generic timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub line: Line,
    /// Given only where firmware leaves CNTFRQ wrong.
    pub hertz: Option<u32>,
}

/// The instruction that reaches PSCI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduit {
    Hvc,
    Smc,
}

/// Refers to nothing in the tree, so the tree's memory is free.
#[derive(Debug)]
pub struct Board {
    /// What the direct map must cover.
    pub ram: FrameRanges,
    /// RAM less the kernel, the archive and what firmware keeps. Ports take their tables from it.
    pub free: FrameRanges,
    /// Physical addresses.
    pub archive: Range<usize>,
    pub command_line: CommandLine,
    pub seed: [u8; 32],
    /// A CPU's name is its affinity, as in MPIDR.
    pub topology: Topology,
    pub is_virtual: bool,
    pub loader: heapless::String<80>,
    /// The loader's, or 0.
    pub unix_time: u64,
    pub framebuffer: Option<Framebuffer>,
    /// The one that the `console` setting names, or else the first.
    pub uart: Option<Uart>,
    pub lacks_chosen_uart: bool,
    pub gic: Option<Gic>,
    pub timer: Option<Timer>,
    /// A PL031.
    pub rtc: Option<Range<usize>>,
    pub psci: Option<Conduit>,
    pub virtio: heapless::Vec<VirtioSlot, VIRTIO_SLOTS>,
    /// Why the kernel cannot start, kept until there is a console to say so on.
    pub defect: Option<&'static str>,
}

impl Board {
    pub const EMPTY: Self = Self {
        ram: FrameRanges::new(),
        free: FrameRanges::new(),
        archive: 0..0,
        command_line: heapless::String::new(),
        seed: [0; 32],
        topology: Topology::new(),
        is_virtual: false,
        loader: heapless::String::new(),
        unix_time: 0,
        framebuffer: None,
        uart: None,
        lacks_chosen_uart: false,
        gic: None,
        timer: None,
        rtc: None,
        psci: None,
        virtio: heapless::Vec::new(),
        defect: None,
    };

    pub(crate) fn choose_uart(&mut self, uarts: impl Iterator<Item = Uart>) {
        let chosen = SerialLine::unpack(Setting::Console.on_line(&self.command_line)).port;
        self.lacks_chosen_uart = true;
        for (number, uart) in uarts.enumerate().filter(|it| [0, chosen].contains(&it.0)) {
            (self.uart, self.lacks_chosen_uart) = (Some(uart), number != chosen);
        }
    }
}
