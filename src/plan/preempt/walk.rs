//! Moves and swaps pending pods among nodes, and keeps each change that costs no more victims.
//!
//! Changes of equal cost are what lead out of a dead end. The trials follow a fixed sequence, so plans repeat.

use std::rc::Rc;

use fastrand::Rng;
use itertools::Itertools;

use super::{
    problem::Pools,
    session::{Room, Session, Victim},
};
use crate::{
    cluster::{NodeId, Pod},
    guard::Gang,
};

/// A pending pod.
pub struct Guest<'v> {
    pub pod: &'v Pod,
    /// Whether it may give up its place to another.
    pub is_optional: bool,
    /// The highest priority that may go for it.
    pub ceiling: i32,
    /// Where it could go, in order.
    pub nodes: Rc<[NodeId]>,
}

/// A pod that could be a victim.
struct Tenant<'v> {
    pod: &'v Pod,
    priority: i32,
    size: Vec<i64>,
    charges: Vec<(usize, i64)>,
}

#[derive(Default)]
struct Host<'v> {
    /// What would be free with neither tenants nor guests.
    room: Vec<i64>,
    /// The smallest first.
    tenants: Vec<Tenant<'v>>,
    guests: Vec<usize>,
    /// Among the tenants, in order.
    victims: Vec<usize>,
}

pub struct Walk<'s, 'd, 'v> {
    session: &'s mut Session<'d, 'v>,
    guests: Vec<Guest<'v>>,
    /// The resources that the guests ask for. Every size is in these.
    names: Vec<String>,
    sizes: Vec<Vec<i64>>,
    homes: Vec<Option<NodeId>>,
    /// By node. Each is read when a trial first comes to it.
    hosts: Vec<Option<Host<'v>>>,
    pools: Pools<'v>,
    /// How many victims a further guest is worth.
    worth: i64,
    free: Vec<i64>,
    spare: [Vec<usize>; 3],
}

/// Draws 32 bits on any machine, so that plans are the same on all.
fn pick(dice: &mut Rng, among: &[usize]) -> Option<usize> {
    (!among.is_empty()).then(|| among[dice.u32(..among.len() as u32) as usize])
}

fn take(free: &mut [i64], size: &[i64], times: i64) {
    free.iter_mut().zip(size).for_each(|(free, size)| *free = free.saturating_sub(size * times));
}

fn fits(size: &[i64], free: &[i64]) -> bool {
    size.iter().zip(free).all(|(size, free)| *size == 0 || size <= free)
}

impl Tenant<'_> {
    fn draw(&self, pools: &mut Pools<'_>, times: i64) {
        self.charges.iter().for_each(|(pool, amount)| pools.pools[*pool].left -= amount * times);
    }

    fn is_overdrawn(&self, pools: &Pools<'_>) -> bool {
        self.charges.iter().any(|(pool, _)| pools.pools[*pool].left < 0)
    }
}

impl<'s, 'd, 'v> Walk<'s, 'd, 'v> {
    /// Starts from these rooms, which the session has taken back.
    pub fn new(
        session: &'s mut Session<'d, 'v>,
        guests: Vec<Guest<'v>>,
        rooms: &[(&'v Pod, Room<'v>)],
    ) -> Option<Self> {
        let asked = guests.iter().map(|guest| session.draft.overlay.screen_as_is(guest.pod).asked()).collect_vec();
        let names = asked.iter().flat_map(|it| it.iter().map(|it| it.0)).unique().map(String::from).collect_vec();
        let sizes = asked.iter().map(|asked| names.iter().map(|name| asked.get(name)).collect()).collect();
        let (homes, hosts) = (vec![None; guests.len()], session.briefs.iter().map(|_| None).collect());
        // Rearranging may cost twice the going rate. Dearer pods are served afterwards, if there is still a way.
        let worth = (2 * rooms.iter().map(|it| it.1.victims.len()).sum::<usize>()).div_ceil(rooms.len()) as i64;
        let (pools, free, spare) = Default::default();
        let mut walk = Self { session, guests, names, sizes, homes, hosts, pools, worth, free, spare };
        for (pod, room) in rooms {
            walk.send(walk.guests.iter().position(|guest| guest.pod.id() == pod.id())?, Some(room.node));
            let host = walk.hosts[room.node].as_mut()?;
            for victim in &room.victims {
                let place = host.tenants.iter().position(|tenant| tenant.pod.id() == victim.pod.id())?;
                host.tenants[place].draw(&mut walk.pools, 1);
                host.victims.push(place);
            }
        }
        Some(walk)
    }

    /// The rooms of every guest that has a node, if they are better than those that it started from.
    pub fn run(mut self, trials: usize) -> Option<Vec<(&'v Pod, Room<'v>)>> {
        let (mut dice, mut gain) = (Rng::with_seed(0), 0);
        for trial in 0..trials {
            if trial % 1024 == 0 && self.session.draft.is_cancelled() {
                return None;
            }
            gain += self.try_once(&mut dice).unwrap_or(0);
        }
        (gain > 0).then(|| (0..self.hosts.len()).flat_map(|node| self.rooms_on(node)).collect())
    }

    /// Sends a guest to a node, and perhaps one that is there back in exchange, or on to a third.
    fn try_once(&mut self, dice: &mut Rng) -> Option<i64> {
        let guest = dice.u32(..self.guests.len() as u32) as usize;
        let (from, to) = (self.homes[guest], pick(dice, &self.guests[guest].nodes)?);
        let (kind, residents) = (dice.u8(..3), self.hosts[to].as_ref().map_or(&[][..], |host| &host.guests));
        let Some(other) = pick(dice, residents).filter(|_| kind > 0 && from != Some(to)) else {
            return self.attempt(&[(guest, Some(to))]);
        };
        let Guest { nodes, is_optional, .. } = &self.guests[other];
        let onward = if kind == 1 { from } else { Some(pick(dice, nodes)?) };
        let may_go = onward.map_or(*is_optional, |node| node != to && nodes.binary_search(&node).is_ok());
        may_go.then(|| self.attempt(&[(other, onward), (guest, Some(to))]))?
    }

    /// Makes the moves and returns what they gain, or undoes them.
    fn attempt(&mut self, moves: &[(usize, Option<NodeId>)]) -> Option<i64> {
        let (mut origins, mut touched, mut count, mut gain) = ([None; 2], [0; 3], 0, 0);
        for ((guest, to), from) in moves.iter().zip(&mut origins) {
            *from = self.send(*guest, *to);
            gain += self.worth * (i64::from(to.is_some()) - i64::from(from.is_some()));
            for node in [*to, *from].into_iter().flatten() {
                if !touched[..count].contains(&node) {
                    (touched[count], count) = (node, count + 1);
                }
            }
        }
        let touched = &touched[..count];
        if touched.iter().all(|node| self.seat_guests(*node)) {
            self.spare.iter_mut().for_each(Vec::clear);
            gain += self.exchange_victims(touched);
            if touched.iter().all(|node| self.choose_victims(*node).map(|victims| gain -= victims).is_some())
                && gain >= 0
            {
                return Some(gain);
            }
            self.exchange_victims(touched);
        }
        moves.iter().zip(origins).rev().for_each(|((guest, _), from)| _ = self.send(*guest, from));
        None
    }

    /// Swaps the nodes' victims for the spare lists, and returns how many they had.
    fn exchange_victims(&mut self, nodes: &[NodeId]) -> i64 {
        let mut count = 0;
        for (node, spare) in nodes.iter().zip(&mut self.spare) {
            let Some(Host { tenants, victims, .. }) = &mut self.hosts[*node] else { continue };
            victims.iter().for_each(|place| tenants[*place].draw(&mut self.pools, -1));
            std::mem::swap(victims, spare);
            victims.iter().for_each(|place| tenants[*place].draw(&mut self.pools, 1));
            count += spare.len() as i64;
        }
        count
    }

    /// Returns where the guest was.
    fn send(&mut self, guest: usize, to: Option<NodeId>) -> Option<NodeId> {
        let from = std::mem::replace(&mut self.homes[guest], to);
        from.into_iter().for_each(|node| self.host(node).guests.retain(|other| *other != guest));
        to.into_iter().for_each(|node| self.host(node).guests.push(guest));
        from
    }

    /// Whether the node's guests fit with every tenant gone. `free` is then what they leave for the tenants.
    fn seat_guests(&mut self, node: NodeId) -> bool {
        let Some(Host { room, guests, .. }) = &self.hosts[node] else { return true };
        self.free.clear();
        self.free.extend(room.iter().enumerate().map(|(at, room)| {
            match guests.iter().map(|guest| self.sizes[*guest][at]).fold(0, i64::saturating_add) {
                0 => i64::MAX,
                asked => room.saturating_sub(asked),
            }
        }));
        self.free.iter().all(|free| *free >= 0)
    }

    /// Keeps the tenants that must stay, and then as many as fit. Returns how many go, unless one cannot.
    fn choose_victims(&mut self, node: NodeId) -> Option<i64> {
        self.seat_guests(node);
        let (Host { tenants, guests, victims, .. }, pools) = (self.hosts[node].as_mut()?, &mut self.pools);
        let Some(ceiling) = guests.iter().map(|guest| self.guests[*guest].ceiling).max() else { return Some(0) };
        victims.extend(0..tenants.len());
        tenants.iter().for_each(|tenant| tenant.draw(pools, 1));
        let must_stay =
            |tenant: &Tenant<'_>, pools: &Pools<'_>| tenant.priority > ceiling || tenant.is_overdrawn(pools);
        for is_free_choice in [false, true] {
            victims.retain(|place| {
                let tenant = &tenants[*place];
                let stays = (is_free_choice || must_stay(tenant, pools)) && fits(&tenant.size, &self.free);
                if stays {
                    take(&mut self.free, &tenant.size, 1);
                    tenant.draw(pools, -1);
                }
                !stays
            });
        }
        victims.iter().all(|place| !must_stay(&tenants[*place], pools)).then_some(victims.len() as i64)
    }

    fn host(&mut self, node: NodeId) -> &mut Host<'v> {
        let Self { session, names, pools, guests, hosts, .. } = self;
        hosts[node].get_or_insert_with(|| {
            let (view, guest, overlay) = (session.draft.view, guests[0].pod, &session.draft.overlay);
            let (all, committed) = (view.nodes().allocatable(node), overlay.committed(guest, node).into_owned());
            let mut room = names.iter().map(|name| all.get(name).saturating_sub(committed.get(name))).collect_vec();
            let ceiling = session.ceiling(guest);
            let is_lower = |pod: &&Pod| view.priority(pod) <= ceiling && Gang::of(pod).is_none();
            let mut tenants = Vec::new();
            for pod in overlay.residents(node).filter(is_lower).collect_vec() {
                if session.may_take(guest, pod) {
                    let size = names.iter().map(|name| pod.requests().get(name)).collect_vec();
                    take(&mut room, &size, -1);
                    let charges = session.charges(&[pod], false, pools);
                    tenants.push(Tenant { pod, priority: view.priority(pod), size, charges });
                }
            }
            tenants.sort_by_cached_key(|Tenant { pod, priority, size, .. }| {
                let shares =
                    size.iter().zip(&room).map(|(size, room)| (i128::from(*size) << 20) / i128::from(*room).max(1));
                (shares.sum::<i128>(), std::cmp::Reverse(*priority), pod.status.start_time)
            });
            Host { room, tenants, ..Host::default() }
        })
    }

    /// Each guest in turn gets the victims that it needs, the largest first.
    fn rooms_on(&self, node: NodeId) -> Vec<(&'v Pod, Room<'v>)> {
        let Some(Host { room, tenants, guests, victims }) = &self.hosts[node] else { return Vec::new() };
        let (mut free, mut left) = (room.clone(), victims.iter().sorted().map(|place| &tenants[*place]).collect_vec());
        tenants.iter().for_each(|tenant| take(&mut free, &tenant.size, 1));
        let serve = |guest: &usize| {
            let mut victims = Vec::new();
            while !fits(&self.sizes[*guest], &free)
                && let Some(tenant) = left.pop()
            {
                take(&mut free, &tenant.size, -1);
                victims.push(Victim { pod: tenant.pod, is_of_whole_gang: false });
            }
            take(&mut free, &self.sizes[*guest], 1);
            (self.guests[*guest].pod, Room { node, victims })
        };
        guests.iter().sorted().map(serve).collect()
    }
}
