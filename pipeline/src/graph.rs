//! Nodes by id, what each needs, and an order to run them in.

use std::collections::{BTreeSet, HashMap};

use headrace_plan::{Error, Result};

pub struct Graph {
    ids: Vec<String>,
    inputs: Vec<Vec<usize>>,
    order: Vec<usize>,
}

/// A node as it is declared.
pub struct Declared<'a> {
    pub id: &'a str,
    pub inputs: &'a [String],
    /// Where it is declared, for messages.
    pub place: String,
}

impl Graph {
    /// Nodes are numbered as in `nodes`.
    pub fn new(nodes: &[Declared<'_>]) -> Result<Self> {
        let mut numbers = HashMap::new();
        for (number, node) in nodes.iter().enumerate() {
            // SQL does not tell cases apart, and nor do some file systems.
            if let Some(first) = numbers.insert(node.id.to_lowercase(), number) {
                let message = format!("`{}` is a duplicate: {} has that id too.", node.id, nodes[first].place);
                return Err(Error::invalid(message).at(&node.place));
            }
        }
        let ids: Vec<String> = nodes.iter().map(|node| node.id.to_owned()).collect();
        let mut inputs = Vec::new();
        for node in nodes {
            let find = |id: &String| numbers.get(&id.to_lowercase()).copied().ok_or_else(|| unknown(id, &ids));
            inputs.push(node.inputs.iter().map(find).collect::<Result<Vec<_>>>().map_err(|e| e.at(&node.place))?);
        }
        let order = topological(&inputs);
        let graph = Self { ids, inputs, order };
        match graph.cycle() {
            None => Ok(graph),
            Some(path) => {
                let names: Vec<&str> = path.iter().map(|node| graph.id(*node)).collect();
                Err(Error::invalid(format!("There is a cycle: {}.", names.join(" -> "))).at(&nodes[path[0]].place))
            }
        }
    }

    pub fn id(&self, node: usize) -> &str {
        &self.ids[node]
    }

    pub fn find(&self, id: &str) -> Result<usize> {
        let lower = id.to_lowercase();
        self.ids.iter().position(|known| known.to_lowercase() == lower).ok_or_else(|| unknown(id, &self.ids))
    }

    pub fn inputs(&self, node: usize) -> &[usize] {
        &self.inputs[node]
    }

    /// Every node after its inputs, and otherwise in the order of declaration.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// `marked`, and all that depends on it.
    pub fn downstream(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for &node in &self.order {
            marked[node] |= self.inputs[node].iter().any(|input| marked[*input]);
        }
        marked
    }

    /// `marked`, and all that it depends on.
    pub fn upstream(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for &node in self.order.iter().rev() {
            if marked[node] {
                self.inputs[node].iter().for_each(|input| marked[*input] = true);
            }
        }
        marked
    }

    /// A path that ends where it starts. Each node that the order lacks has an input that it lacks too.
    fn cycle(&self) -> Option<Vec<usize>> {
        let ordered: BTreeSet<usize> = self.order.iter().copied().collect();
        let mut path = vec![(0..self.ids.len()).find(|node| !ordered.contains(node))?];
        loop {
            let next = *self.inputs[*path.last()?].iter().find(|input| !ordered.contains(input))?;
            let start = path.iter().position(|node| *node == next);
            path.push(next);
            if let Some(start) = start {
                return Some(path.split_off(start));
            }
        }
    }
}

fn unknown(id: &str, known: &[String]) -> Error {
    const MOST_LISTED: usize = 30;
    let listed =
        if known.len() <= MOST_LISTED { format!(" The known ones are {}.", known.join(", ")) } else { String::new() };
    Error::invalid(format!("There is no `{id}`.{listed}")).suggesting(id, known)
}

fn topological(inputs: &[Vec<usize>]) -> Vec<usize> {
    let mut waiting: Vec<usize> = inputs.iter().map(Vec::len).collect();
    let mut readers = vec![Vec::new(); inputs.len()];
    for (node, own) in inputs.iter().enumerate() {
        own.iter().for_each(|input| readers[*input].push(node));
    }
    let mut ready: BTreeSet<usize> = (0..inputs.len()).filter(|node| waiting[*node] == 0).collect();
    let mut order = Vec::new();
    while let Some(node) = ready.pop_first() {
        order.push(node);
        for &reader in &readers[node] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    order
}
