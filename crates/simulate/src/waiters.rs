//! Queues of waiting tasks, in four bytes each. A task waits in at most one.

use costscope_model::TaskId;

/// A queue of tasks, linked in a ring. Holds the last task's number plus one, or 0 if empty.
#[derive(Clone, Copy, Default)]
pub struct Waiters(u32);

impl Waiters {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// For each waiting task, the next in its ring.
pub struct Links(Vec<u32>);

impl Links {
    pub fn new(tasks: usize) -> Self {
        Self(vec![0; tasks])
    }

    pub fn push_front(&mut self, queue: &mut Waiters, task: TaskId) {
        match queue.0.checked_sub(1) {
            Some(last) => {
                self.0[task.index()] = std::mem::replace(&mut self.0[last as usize], task.0)
            }
            None => (self.0[task.index()], queue.0) = (task.0, task.0 + 1),
        }
    }

    pub fn push_back(&mut self, queue: &mut Waiters, task: TaskId) {
        self.push_front(queue, task);
        queue.0 = task.0 + 1;
    }

    #[inline]
    pub fn front(&self, queue: Waiters) -> Option<TaskId> {
        Some(TaskId(self.0[queue.0.checked_sub(1)? as usize]))
    }

    #[inline]
    pub fn pop(&mut self, queue: &mut Waiters) -> Option<TaskId> {
        let (first, last) = (self.front(*queue)?, queue.0 - 1);
        if first.0 == last {
            queue.0 = 0;
        } else {
            self.0[last as usize] = self.0[first.index()];
        }
        Some(first)
    }
}
