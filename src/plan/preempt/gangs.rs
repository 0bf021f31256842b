//! Who belongs to which gang.

use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;

use crate::{
    cluster::{Kind, Object, Pod, View},
    guard::Gang,
};

/// Some gangs are marked by annotations, which no index covers, so a namespace is read once when first asked about.
#[derive(Default)]
pub struct Gangs<'v>(HashMap<&'v str, HashMap<Gang<'v>, Rc<[&'v Pod]>>>);

impl<'v> Gangs<'v> {
    /// The gang's active pods, pending ones included, in order of name.
    pub fn members(&mut self, view: &'v View, gang: Gang<'v>) -> Rc<[&'v Pod]> {
        let gangs = self.0.entry(gang.namespace).or_insert_with(|| {
            let pods = view.all_in(Kind::Pod, gang.namespace).filter_map(|object| match object {
                Object::Pod(pod) if pod.is_active() && !pod.is_expected => Some((Gang::of(pod)?, &**pod)),
                _ => None,
            });
            let by_gang = pods.sorted_by_key(|(_, pod)| pod.name()).into_group_map();
            by_gang.into_iter().map(|(gang, members)| (gang, members.into())).collect()
        });
        gangs.get(&gang).cloned().unwrap_or_default()
    }
}
