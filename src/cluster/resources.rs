//! Amounts of CPU, memory and other resources: as objects state them, and as the scheduler counts them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Quantity, Str, labels::Pairs};

/// Far above any real amount, and low enough to be turned into a percentage without overflow.
const CEILING: i64 = 1 << 56;

/// Exact quantities by resource name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceList(Vec<(Str, Quantity)>);

impl ResourceList {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.iter().find(|(held, _)| *held == name).map(|(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in `others`; `combine` decides, from ours and theirs, where both name a resource.
    pub fn merge<'a>(
        &mut self,
        others: impl IntoIterator<Item = (&'a str, Quantity)>,
        combine: fn(Quantity, Quantity) -> Quantity,
    ) {
        for (name, amount) in others {
            match self.0.binary_search_by(|(held, _)| held.as_str().cmp(name)) {
                Ok(place) => self.0[place].1 = combine(self.0[place].1, amount),
                Err(place) => self.0.insert(place, (name.into(), amount)),
            }
        }
    }
}

impl Serialize for ResourceList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Pairs::keeping(|_| true)).map(Self)
    }
}

/// Rounded amounts: CPU in thousandths, the rest in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub storage: i64,
    pub pods: i64,
    /// Extended resources and huge pages, sorted by name. None is zero.
    pub others: Vec<(Str, i64)>,
}

impl Resources {
    /// CPU and memory as one number, in which a CPU weighs as much as 4 GiB.
    pub fn bulk(&self) -> i64 {
        self.cpu.saturating_add(self.memory >> 22)
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "ephemeral-storage" => self.storage,
            "pods" => self.pods,
            _ => self.others.iter().find(|(held, _)| held == name).map_or(0, |(_, amount)| *amount),
        }
    }

    /// The amounts that are not zero, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let common =
            [("cpu", self.cpu), ("memory", self.memory), ("ephemeral-storage", self.storage), ("pods", self.pods)];
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        common.into_iter().filter(|(_, amount)| *amount != 0).chain(others)
    }

    /// Adds `other`, `times` over. Absurd totals wrap, so that taking away always undoes adding.
    pub fn add(&mut self, other: &Self, times: i64) {
        let plus = |total: &mut i64, amount: i64| *total = total.wrapping_add(amount.wrapping_mul(times));
        plus(&mut self.cpu, other.cpu);
        plus(&mut self.memory, other.memory);
        plus(&mut self.storage, other.storage);
        plus(&mut self.pods, other.pods);
        for (name, amount) in &other.others {
            let place = self.others.binary_search_by(|(held, _)| held.cmp(name)).unwrap_or_else(|place| {
                self.others.insert(place, (name.clone(), 0));
                place
            });
            plus(&mut self.others[place].1, *amount);
            if self.others[place].1 == 0 {
                self.others.remove(place);
            }
        }
    }

    /// Whether each resource that this asks for is left over from `allocatable` after `used`.
    #[inline]
    pub fn fits(&self, used: &Self, allocatable: &Self) -> bool {
        let within = |asked: i64, used: i64, all: i64| asked == 0 || (used >= 0 && asked <= all - used);
        within(self.cpu, used.cpu, allocatable.cpu)
            && within(self.memory, used.memory, allocatable.memory)
            && within(self.storage, used.storage, allocatable.storage)
            && within(self.pods, used.pods, allocatable.pods)
            && self.others.iter().all(|(name, asked)| within(*asked, used.get(name), allocatable.get(name)))
    }
}

impl From<&ResourceList> for Resources {
    fn from(list: &ResourceList) -> Self {
        let mut rounded = Self::default();
        for (name, quantity) in list.iter() {
            let amount = if name == "cpu" { quantity.millis() } else { quantity.units() }.min(CEILING);
            match name {
                "cpu" => rounded.cpu = amount,
                "memory" => rounded.memory = amount,
                "ephemeral-storage" => rounded.storage = amount,
                "pods" => rounded.pods = amount,
                _ if amount > 0 => rounded.others.push((name.into(), amount)),
                _ => {}
            }
        }
        rounded
    }
}

/// What a pod, or all of a node's pods, weigh with the scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Load {
    pub requests: Resources,
    /// CPU and memory for scoring, where a container that asks for none counts as asking for a little.
    pub scored_cpu: i64,
    pub scored_memory: i64,
}

impl Load {
    pub fn add(&mut self, other: &Self, times: i64) {
        self.requests.add(&other.requests, times);
        self.scored_cpu = self.scored_cpu.wrapping_add(other.scored_cpu.wrapping_mul(times));
        self.scored_memory = self.scored_memory.wrapping_add(other.scored_memory.wrapping_mul(times));
    }
}
