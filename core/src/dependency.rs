//! Orders things after what they depend on.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::Hash,
};

/// Dependencies that lead back to themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cycle<N> {
    /// The search path, from the input where it began up to and including the repeated node.
    pub path: Vec<N>,
}

impl<N: fmt::Display> fmt::Display for Cycle<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<String> = self.path.iter().map(N::to_string).collect();
        write!(f, "circular dependency: {}", path.join(" -> "))
    }
}

impl<N: fmt::Display + fmt::Debug> std::error::Error for Cycle<N> {}

/// Each node once, after all its dependencies, and otherwise in the order given. A dependency that
/// is not among the inputs is included too. To mix kinds, make the kind part of the node.
pub fn sort_by_dependencies<N: Clone + Eq + Hash>(nodes: &[(N, Vec<N>)]) -> Result<Vec<N>, Cycle<N>> {
    let edges: HashMap<&N, &[N]> = nodes.iter().map(|(node, needs)| (node, needs.as_slice())).collect();
    let needs = |node: &N| edges.get(node).copied().unwrap_or_default().iter();
    let (mut order, mut entered, mut emitted) = (Vec::new(), HashSet::new(), HashSet::new());
    for (root, _) in nodes {
        if !entered.insert(root) {
            continue;
        }
        // An explicit stack, because users choose how long a chain is.
        let mut path = vec![(root, needs(root))];
        while let Some((node, pending)) = path.last_mut() {
            match pending.next() {
                Some(next) if entered.insert(next) => path.push((next, needs(next))),
                Some(next) if emitted.contains(next) => {}
                Some(next) => {
                    return Err(Cycle { path: path.iter().map(|(node, _)| *node).chain([next]).cloned().collect() });
                }
                None => {
                    emitted.insert(*node);
                    order.push(N::clone(node));
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
