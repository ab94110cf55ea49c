//! The spans of the `tracing` crate as cost centres.

extern crate std;

use crate::interface::{Annotation, FIRST_TIME, NO_SITE};
use crate::{Scope, Stack, is_profiled};
use std::boxed::Box;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};
use std::vec::Vec;
use tracing_core::span::{Attributes, Id};
use tracing_core::{Metadata, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// A flag for a scope that does not die with its function: a span outlives the calls that enter it,
/// so only its exit may end it.
const FLOATING: u64 = 2;

/// Makes each span a cost centre, labelled with its name.
///
/// A span counts one entry where it is created. Whatever runs inside it is charged there, on any thread.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(costscope::Layer::new()).init();
/// let sum = tracing::info_span!("sum").in_scope(|| 1 + 1);
/// # assert_eq!(sum, 2);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Layer;

impl Layer {
    /// Makes the layer. Like any layer with no filter of its own, it enables every span.
    pub fn new() -> Self {
        Self
    }
}

std::thread_local! {
    /// The spans that this thread is in, each with its stack and its scope's token.
    static ENTERED: RefCell<Vec<(Id, Stack, u64)>> = const { RefCell::new(Vec::new()) };
}

/// The annotation for a span. The recorder knows by this function's name that a program uses the
/// layer.
#[inline(never)]
fn site_of(span: &'static Metadata) -> &'static Annotation {
    static SITES: RwLock<BTreeMap<usize, &'static Annotation>> = RwLock::new(BTreeMap::new());
    let address = core::ptr::from_ref(span) as usize;
    let known = SITES.read().unwrap_or_else(PoisonError::into_inner).get(&address).copied();
    known.unwrap_or_else(|| {
        let module = span.module_path().unwrap_or(span.target());
        let position = (module, span.file().unwrap_or_default(), span.line().unwrap_or_default());
        let mut sites = SITES.write().unwrap_or_else(PoisonError::into_inner);
        sites
            .entry(address)
            .or_insert_with(|| Box::leak(Box::new(Annotation::new(span.name(), position))))
    })
}

/// Keeps the layer's own calls and allocation out of the profile.
#[inline(always)]
fn uncounted<R>(work: impl FnOnce() -> R) -> R {
    let _scope = Scope::__enter(&NO_SITE);
    work()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    #[inline]
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        if is_profiled() {
            let stack = Stack::__entering(uncounted(|| site_of(attributes.metadata())));
            uncounted(|| context.span(id).map(|span| span.extensions_mut().replace(stack)));
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<S>) {
        if is_profiled()
            && let Some(stack) =
                uncounted(|| context.span(id)?.extensions().get::<Stack>().copied())
        {
            enter(id.clone(), stack, FIRST_TIME);
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<S>) {
        // Spans may be left in any order, but a scope ends with all that were opened later.
        let forget = |entered: &RefCell<Vec<(Id, Stack, u64)>>| {
            let index = entered.borrow().iter().rposition(|(entered, ..)| entered == id)?;
            let later = entered.borrow_mut().split_off(index + 1);
            Some((entered.borrow_mut().pop()?.2, later))
        };
        if is_profiled()
            && let Ok(Some((token, later))) = uncounted(|| ENTERED.try_with(forget))
        {
            later.iter().rev().for_each(|&(.., token)| Scope::new(token).suspend());
            drop(Scope::new(token));
            later.into_iter().for_each(|(id, stack, _)| enter(id, stack, 0));
        }
    }
}

#[inline(always)]
fn enter(id: Id, stack: Stack, flags: u64) {
    let token = stack.resume(flags | FLOATING);
    // While its thread is ending, a span cannot be remembered, and so is closed at once.
    let remember = |entered: &RefCell<Vec<_>>| entered.borrow_mut().push((id, stack, token));
    if !uncounted(|| ENTERED.try_with(remember).is_ok()) {
        drop(Scope::new(token));
    }
}
