//! The generator: any bytes decode to a machine, and to operations on it.
//!
//! Each step has a fixed length, so that removing or changing one leaves the others as they are.

/// The length of the setup, and of each step after it.
pub const STEP_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageKind {
    Growing,
    Batched,
    Fixed,
    BatchedWithOwners,
    FixedWithOwners,
    /// A process in which other dropped trackers have all the names, so that the next are retired.
    CrowdedGrowing,
    /// A kernel with more trackers than a table has leases, so that leases are evicted.
    WideBatched,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub storage: StorageKind,
    pub threads: usize,
    pub cpus: usize,
    /// The per-CPU budget and the buffer, or `None` for the defaults.
    pub budget: Option<(usize, usize)>,
    /// Whether exact figures are read after every step. Reading brings peaks up to date, so it
    /// could hide a mark that was lost.
    pub reads_every_step: bool,
    /// Whether a sampler marks some blocks, which must change no figure.
    pub is_sampled: bool,
    /// How many trackers are built before the first step. Many make a process's tables of leases grow.
    pub first_trackers: usize,
}

impl Setup {
    fn has_owners(&self) -> bool {
        use StorageKind::{BatchedWithOwners, CrowdedGrowing, FixedWithOwners};
        matches!(self.storage, BatchedWithOwners | FixedWithOwners | CrowdedGrowing)
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Bytes(usize),
    /// The room that is left under the limits, and this much more.
    Room(isize),
}

/// Which allocator makes a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Tagged,
    Untagged,
    /// One that is bound to a tracker.
    Explicit(usize),
}

/// A tracker or a block is named by a number, which is taken modulo how many there are.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Allocate {
        via: Via,
        size: Amount,
        align: usize,
        zeroed: bool,
    },
    Resize {
        block: usize,
        size: Amount,
    },
    Free {
        block: usize,
    },
    /// Stands for its [parts](Step::parts).
    Evict {
        tracker: usize,
        count: usize,
        size: usize,
    },
    Charge {
        tracker: usize,
        bytes: Amount,
    },
    MoveCharge {
        charge: usize,
        to: usize,
    },
    ResizeCharge {
        charge: usize,
        bytes: Amount,
    },
    Credit {
        charge: usize,
    },
    MakeRaw {
        charge: usize,
    },
    HandToParent {
        raw: usize,
    },
    CreditRaw {
        raw: usize,
    },
    Enter {
        tracker: usize,
    },
    Leave,
    Create {
        parent: usize,
        limit: Option<usize>,
        cap: Option<usize>,
    },
    Drop {
        tracker: usize,
    },
    Cancel {
        tracker: usize,
        has_finished: bool,
    },
    Checkpoint,
    ResetPeak {
        tracker: usize,
    },
    SetLimit {
        tracker: usize,
        above_usage: bool,
        limit: Option<usize>,
    },
    SetCap {
        tracker: usize,
        cap: Option<usize>,
    },
    SetThreshold {
        tracker: usize,
        size: Option<usize>,
    },
    Migrate {
        cpu: Option<usize>,
    },
    CountAllocations {
        tracker: usize,
    },
    ReadRetained {
        tracker: usize,
    },
    EndContext,
    ResumeContext,
    Flush,
    ReadFigures,
}

/// What an operation is wrapped in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    Nothing,
    Scope(usize),
    Handler,
    RefusalsOff,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub thread: usize,
    pub within: Within,
    pub refusable: bool,
    pub backend_fails: bool,
    pub op: Op,
}

impl Step {
    /// A forced step that is wrapped in nothing.
    pub fn plain(thread: usize, op: Op) -> Self {
        Self { thread, within: Within::Nothing, refusable: false, backend_fails: false, op }
    }

    /// The steps that this one stands for. An eviction allocates a block in each of many scopes, and
    /// then frees as many in the present one, which single steps would seldom do in a row.
    pub fn parts(&self) -> Vec<Self> {
        let Op::Evict { tracker, count, size } = self.op else { return vec![*self] };
        let size = Amount::Bytes(size);
        let op = Op::Allocate { via: Via::Tagged, size, align: 1, zeroed: false };
        let allocations =
            (0..count).map(|n| Self { within: Within::Scope(tracker + n), op, ..*self });
        let free =
            |n: usize| Self { within: Within::Nothing, op: Op::Free { block: 7 * n }, ..*self };
        // A few blocks are left, for later steps to free among their other work.
        allocations.chain((2..count).map(free)).collect()
    }
}

pub fn decode(input: &[u8]) -> (Setup, Vec<Step>) {
    let (words, _) = input.as_chunks::<STEP_BYTES>();
    let setup = decode_setup(words.first().copied().unwrap_or_default());
    let mut thread: usize = 0;
    let steps = words.iter().skip(1).map(|word| decode_step(&setup, &mut thread, *word));
    // They make a tree with many leaves, in which every fifth tracker has a limit.
    let create = |n: usize| {
        let (parent, limit) = (n * n / 200, (n % 5 == 4).then_some(n << 12));
        Step::plain(0, Op::Create { parent, limit, cap: None })
    };
    (setup, (0..setup.first_trackers).map(create).chain(steps).collect())
}

/// What `input` decodes to, a line for each step.
pub fn describe(input: &[u8]) -> String {
    let (setup, steps) = decode(input);
    steps.iter().fold(format!("{setup:?}\n"), |text, step| text + &format!("{step:?}\n"))
}

fn pick<T: Copy>(byte: u8, choices: &[T]) -> T {
    choices[usize::from(byte) % choices.len()]
}

fn decode_setup([storage, machine, budget, reads, sampling, extra, ..]: [u8; STEP_BYTES]) -> Setup {
    use StorageKind::{Batched, BatchedWithOwners, Fixed, FixedWithOwners, Growing};
    let machines = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2), (4, 4), (16, 4), (10_000, 256)];
    let (threads, cpus) = pick(machine, &machines);
    let budgets = [None, None, Some((200, 16)), Some((4096, 256)), Some((1, 1)), Some((0, 64))];
    let usual = [
        Growing,
        Growing,
        Growing,
        Batched,
        Fixed,
        BatchedWithOwners,
        BatchedWithOwners,
        FixedWithOwners,
    ];
    let (storage, first_trackers) = match extra {
        ..208 => (pick(storage, &usual), 0),
        208..232 => (StorageKind::CrowdedGrowing, 0),
        232..244 => (StorageKind::WideBatched, 44),
        244.. => (Growing, 44),
    };
    Setup {
        storage,
        first_trackers,
        is_sampled: sampling % 4 == 3,
        threads,
        cpus,
        budget: pick(budget, &budgets),
        reads_every_step: reads % 2 == 0,
    }
}

fn decode_step(setup: &Setup, thread: &mut usize, word: [u8; STEP_BYTES]) -> Step {
    let [kind, who, wrap, flags, first, second, scale, digits] = word;
    let (first, second) = (usize::from(first), usize::from(second));
    // A thread mostly goes on, or it would seldom reach its fast path.
    if who >= 192 {
        *thread = (usize::from(who) * 157 + second) % setup.threads;
    }
    let shifts: &[u32] = match setup.budget {
        None => &[0, 0, 0, 2, 4, 5, 8, 10, 14, 16],
        Some(_) => &[0, 0, 0, 0, 0, 1, 2, 3, 4, 5],
    };
    let number = usize::from(digits) << pick(scale, shifts);
    let amount = match scale {
        ..230 => Amount::Bytes(number),
        230..240 => Amount::Bytes(4086 + usize::from(digits % 16)),
        240.. => Amount::Room(pick(digits, &[0, 0, 1, -1, -4, -3])),
    };
    let bound = (second % 4 != 0).then_some(number * pick(second as u8, &[1, 16, 64, 256, 1024]));
    let via = pick(flags >> 4, &[Via::Explicit(first), Via::Tagged, Via::Tagged, Via::Tagged]);
    let op = match kind {
        // In a table with few slots, trackers come and go more often, so that they shrink.
        ..10 if setup.has_owners() => Op::Create { parent: first, limit: bound, cap: None },
        72..90 if setup.has_owners() => Op::Drop { tracker: first },
        90..100 if setup.has_owners() => Op::MakeRaw { charge: first },
        100..106 if setup.has_owners() => Op::HandToParent { raw: first },
        ..72 => Op::Allocate {
            via: if flags >> 4 == 15 { Via::Untagged } else { via },
            size: amount,
            align: pick(second as u8, &[1, 1, 1, 8, 8, 16, 16, 32, 64, 4096]),
            zeroed: flags & 8 != 0,
        },
        72..125 => Op::Free { block: first },
        125..128 => Op::Evict { tracker: first, count: 4 + second / 2, size: 1 + number % 100 },
        128..144 => Op::Resize { block: first, size: amount },
        144..148 => Op::ResizeCharge { charge: first, bytes: amount },
        148..164 => Op::Charge { tracker: first, bytes: amount },
        164..172 => Op::Credit { charge: first },
        172..175 => Op::MakeRaw { charge: first },
        175 => Op::HandToParent { raw: first },
        176..178 => Op::CreditRaw { raw: first },
        178..182 => Op::MoveCharge { charge: first, to: second },
        182..200 => Op::Enter { tracker: first },
        200..208 => Op::Leave,
        208..222 => {
            Op::Create { parent: first, limit: bound, cap: (flags >= 224).then_some(number) }
        }
        222..228 => Op::Drop { tracker: first },
        228..234 => Op::Checkpoint,
        234..239 => Op::SetLimit { tracker: first, above_usage: flags >= 128, limit: bound },
        239..241 => Op::SetCap { tracker: first, cap: (flags >= 64).then_some(number) },
        241..243 => Op::SetThreshold { tracker: first, size: (flags >= 64).then_some(number) },
        243..248 => Op::Migrate { cpu: (flags >= 48).then_some(first % setup.cpus) },
        248 if flags >= 128 => Op::Cancel { tracker: first, has_finished: flags >= 192 },
        248 => Op::ResetPeak { tracker: first },
        249 => Op::EndContext,
        250..253 => Op::ResumeContext,
        253 => Op::Flush,
        255 if flags >= 192 => Op::CountAllocations { tracker: first },
        255 if flags >= 64 => Op::ReadRetained { tracker: first },
        _ => Op::ReadFigures,
    };
    let within = match wrap {
        ..216 => Within::Nothing,
        216..240 => Within::Scope(usize::from(wrap) + second),
        240..248 => Within::Handler,
        248.. => Within::RefusalsOff,
    };
    let (refusable, backend_fails) = (flags % 8 >= 5, who % 32 == 31);
    Step { thread: *thread, within, refusable, backend_fails, op }
}
