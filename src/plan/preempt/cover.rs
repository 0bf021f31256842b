//! Branch and bound for the cheapest choices that cover one node's needs.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    problem::{Choice, Pool, Problem},
    search::{Outcome, Search},
};

/// The most victims for one pod, which bounds the depth of the search.
pub const MOST_VICTIMS: usize = 1000;

/// Compared field by field; less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub violations: usize,
    /// The highest priority of a victim.
    pub top: i32,
    pub victims: usize,
}

/// What a set of choices has left of the needs and the pools.
#[derive(Clone)]
pub struct Balance {
    needs: Vec<i64>,
    pools: Vec<Pool>,
    pub violations: usize,
    victims: usize,
}

impl Balance {
    pub fn new(problem: &Problem<'_>) -> Self {
        Self { needs: problem.needs.clone(), pools: problem.pools.clone(), violations: 0, victims: 0 }
    }

    pub fn is_covered(&self) -> bool {
        self.needs.iter().all(|need| *need <= 0)
    }

    pub fn affords(&self, choice: &Choice<'_>) -> bool {
        choice.charges.iter().all(|(pool, amount)| self.pools[*pool].is_violable || self.pools[*pool].left >= *amount)
    }

    /// Takes a choice, or with `times` of −1 gives it back.
    pub fn enter(&mut self, choice: &Choice<'_>, times: i64) {
        self.needs.iter_mut().zip(&choice.gives).for_each(|(need, gives)| *need -= gives * times);
        self.victims = self.victims.wrapping_add_signed(choice.pods.len() as isize * times as isize);
        for (pool, amount) in &choice.charges {
            let left = &mut self.pools[*pool].left;
            self.violations -= (-*left).max(0) as usize;
            *left -= amount * times;
            self.violations += (-*left).max(0) as usize;
        }
    }
}

/// The search among the choices of one priority and below.
pub struct Cover<'p, 'v> {
    problem: &'p Problem<'v>,
    ceiling: i32,
    choices: Vec<&'p Choice<'v>>,
    /// For each need, the choices that give to it, the largest first.
    givers: Vec<Vec<usize>>,
    balance: Balance,
    taken: Vec<usize>,
    /// False once the filters have turned down a set that the needs allow: then one choice cannot stand for another.
    is_faithful: bool,
    lanes: Vec<i64>,
}

impl<'p, 'v> Cover<'p, 'v> {
    pub fn solve(problem: &'p Problem<'v>, search: &mut Search<'_, '_, 'v>) {
        let mut is_faithful = true;
        for ceiling in problem.choices.iter().map(|choice| choice.priority).sorted_unstable().dedup() {
            let choices: Vec<_> = problem.choices.iter().filter(|choice| choice.priority <= ceiling).collect();
            let givers = |need: usize| {
                let givers = (0..choices.len()).filter(|place| choices[*place].gives[need] > 0);
                givers.sorted_by_key(|place| Reverse(choices[*place].gives[need])).collect()
            };
            let (givers, balance) = ((0..problem.needs.len()).map(givers).collect(), Balance::new(problem));
            let (taken, lanes) = Default::default();
            let mut cover = Self { problem, ceiling, choices, givers, balance, taken, is_faithful, lanes };
            cover.descend(search, 0, false);
            is_faithful = cover.is_faithful;
        }
    }

    /// Tries each choice from `from` on as the next one taken. With `ties_only`, an equal set has been tried already.
    fn descend(&mut self, search: &mut Search<'_, '_, 'v>, from: usize, ties_only: bool) {
        for next in from..self.choices.len() {
            let choice = self.choices[next];
            if !self.balance.affords(choice) || (next > from && choice.is_twin_of(self.choices[next - 1])) {
                continue;
            }
            let ties_only = self.is_faithful && (ties_only || self.is_outdone(next));
            if ties_only && !search.weighs_ties() {
                continue;
            }
            let Some(floor) = self.floor(next).filter(|floor| floor.victims <= MOST_VICTIMS) else { return };
            if !search.enters(floor, ties_only, 1 + self.choices.len() as u32 / 64) {
                return;
            }
            self.balance.enter(choice, 1);
            self.taken.push(next);
            if !self.balance.is_covered() || self.offer(search) == Outcome::NeedsMore {
                self.descend(search, next + 1, ties_only);
            }
            self.taken.pop();
            self.balance.enter(choice, -1);
        }
    }

    fn offer(&mut self, search: &mut Search<'_, '_, 'v>) -> Outcome {
        let taken: Vec<_> = self.taken.iter().map(|place| self.choices[*place]).collect();
        let outcome = search.offer(self.problem.node, &taken, self.balance.violations);
        self.is_faithful &= outcome == Outcome::Settled;
        outcome
    }

    /// Whether a choice that was passed over would do all that this one does, at no more cost.
    fn is_outdone(&self, place: usize) -> bool {
        let own = self.choices[place];
        let outdoes = |other: &Choice<'_>| {
            other.pods.len() == 1
                && other.gives.iter().zip(&own.gives).all(|(theirs, ours)| theirs >= ours)
                && other.charges.iter().all(|charge| own.charges.contains(charge))
        };
        (0..place).any(|earlier| outdoes(self.choices[earlier]) && self.taken.binary_search(&earlier).is_err())
    }

    /// No set that adds choices from `from` on costs less. `None` if none covers the needs.
    fn floor(&mut self, from: usize) -> Option<Cost> {
        let mut violations = 0;
        let more = loop {
            match self.fewest(from, violations) {
                Some(more) => break more,
                None if violations == 0 => _ = self.fewest(from, usize::MAX)?,
                None => {}
            }
            violations += 1;
        };
        let Balance { violations: so_far, victims, .. } = self.balance;
        Some(Cost { violations: so_far + violations, top: self.ceiling, victims: victims + more })
    }

    /// How many more choices it takes at least, with so many more violations. Each need is weighed alone, and each
    /// choice against one of its pools, which makes the largest givers the best.
    fn fewest(&mut self, from: usize, violations: usize) -> Option<usize> {
        let mut fewest = 1;
        for (need, givers) in self.givers.iter().enumerate() {
            let (mut lack, mut count, mut violations) = (self.balance.needs[need], 0, violations);
            self.lanes.clear();
            self.lanes.extend(self.balance.pools.iter().map(|pool| pool.left));
            let mut givers = givers.iter().filter(|place| **place >= from).map(|place| self.choices[*place]);
            while lack > 0 {
                let choice = givers.find(|choice| self.balance.affords(choice))?;
                match choice.charges.first().filter(|_| choice.pods.len() == 1) {
                    Some((pool, _)) if self.lanes[*pool] > 0 => self.lanes[*pool] -= 1,
                    Some((pool, _)) if self.balance.pools[*pool].is_violable && violations > 0 => violations -= 1,
                    Some(_) => continue,
                    None => {}
                }
                (lack, count) = (lack - choice.gives[need], count + 1);
            }
            fewest = fewest.max(count);
        }
        Some(fewest)
    }
}
