//! The executors, and which of their cores are free.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use headrace_proto::tasks::{AttemptId, Hello, ToExecutor};
use serde::Serialize;
use tokio::sync::mpsc::UnboundedSender;

use super::graph::Work;
use crate::trace::now;

/// What the dispatcher sends down a link.
pub enum Order {
    /// The link encodes the plan, so that the dispatcher need not wait for that.
    Run {
        attempt: AttemptId,
        job: String,
        work: Arc<Work>,
    },
    Plain(ToExecutor),
}

pub struct Member {
    pub hello: Hello,
    pub is_draining: bool,
    /// When each began. A task holds its cores until the executor says that it has stopped.
    pub running: BTreeMap<AttemptId, Instant>,
    pub busy_cores: u32,
    pub reserved_bytes: u64,
    pub ended_tasks: u64,
    joined: i64,
    orders: UnboundedSender<Order>,
    is_queued: bool,
}

#[derive(Serialize)]
pub struct ExecutorDetail {
    id: String,
    address: String,
    state: &'static str,
    joined: i64,
    cores: u32,
    busy_cores: u32,
    pool_bytes: u64,
    reserved_bytes: u64,
    ended_tasks: u64,
}

impl Member {
    pub fn free_cores(&self) -> u32 {
        self.hello.cores.saturating_sub(self.busy_cores)
    }

    /// If the link has ended, the dispatcher is about to hear of it.
    pub fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub fn detail(&self) -> ExecutorDetail {
        ExecutorDetail {
            id: self.hello.id.clone(),
            address: self.hello.flight.to_string(),
            state: if self.is_draining { "draining" } else { "active" },
            joined: self.joined,
            cores: self.hello.cores,
            busy_cores: self.busy_cores,
            pool_bytes: self.hello.pool_bytes,
            reserved_bytes: self.reserved_bytes,
            ended_tasks: self.ended_tasks,
        }
    }
}

#[derive(Default)]
pub struct Members {
    pub by_id: HashMap<String, Member>,
    /// Those that had a free core when last seen, longest free first.
    queue: VecDeque<String>,
    /// Of those that are not draining.
    pub cores: usize,
    pub draining: usize,
}

impl Members {
    pub fn add(&mut self, hello: Hello, orders: UnboundedSender<Order>) {
        let id = hello.id.clone();
        self.cores += hello.cores as usize;
        let member = Member {
            hello,
            is_draining: false,
            running: BTreeMap::new(),
            busy_cores: 0,
            reserved_bytes: 0,
            ended_tasks: 0,
            joined: now(),
            orders,
            is_queued: false,
        };
        self.by_id.insert(id.clone(), member);
        self.offer(&id);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if member.is_draining {
            self.draining -= 1;
        } else {
            self.cores -= member.hello.cores as usize;
        }
        Some(member)
    }

    pub fn drain(&mut self, id: &str) {
        if let Some(member) = self.by_id.get_mut(id).filter(|member| !member.is_draining) {
            member.is_draining = true;
            self.cores -= member.hello.cores as usize;
            self.draining += 1;
        }
    }

    /// Does nothing if the executor has gone.
    pub fn tell(&self, id: &str, command: ToExecutor) {
        if let Some(member) = self.by_id.get(id) {
            member.send(Order::Plain(command));
        }
    }

    /// Queues an executor that may have a free core.
    pub fn offer(&mut self, id: &str) {
        if let Some(member) = self.by_id.get_mut(id).filter(|member| !member.is_queued) {
            member.is_queued = true;
            self.queue.push_back(id.to_owned());
        }
    }

    /// The executor whose cores have been free for longest.
    pub fn next_free(&mut self) -> Option<&Member> {
        loop {
            match self.by_id.get_mut(self.queue.front()?) {
                Some(member) if !member.is_draining && member.free_cores() > 0 => break,
                Some(member) => member.is_queued = false,
                None => {}
            }
            self.queue.pop_front();
        }
        self.by_id.get(self.queue.front()?)
    }

    pub fn all_free(&self) -> impl Iterator<Item = &Member> {
        self.queue
            .iter()
            .filter_map(|id| self.by_id.get(id))
            .filter(|member| !member.is_draining && member.free_cores() > 0)
    }
}
