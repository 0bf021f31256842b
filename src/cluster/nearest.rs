//! What a mistyped name may have meant.

/// The nearest of the known names, the first in order among equals, and how many slips of the finger away it is.
pub fn nearest<T: AsRef<str> + Ord>(name: &str, known: impl IntoIterator<Item = T>) -> Option<(usize, T)> {
    // The same name in another namespace is as near as one slip.
    let bare = name.split_once('/').map(|(_, bare)| bare);
    let is_elsewhere = |other: &str| bare.is_some() && other.split_once('/').map(|(_, bare)| bare) == bare;
    let distance = |other: &str| if is_elsewhere(other) { 1 } else { strsim::osa_distance(name, other) };
    known.into_iter().map(|other| (distance(other.as_ref()), other)).min()
}
