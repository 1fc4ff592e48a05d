//! One pass over the input that finds everything to do with exceptions. It runs before the
//! verifier, so it must not trust a reference.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{ExceptionTableItem, FuncRef, Function, Inst, InstructionData};

use super::nothrow::cannot_throw;
use super::throwers::{Reach, Thrower, escapes};
use crate::facts::{Basis, Callee, Escapes, Facts, Intrinsic, Symbol, mark_at};
use crate::inspect::{direct_callee, edge_of, insts};
use crate::plan::{Environment, Plan};

/// Why an instruction has to be rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A `try_call` of something that is not an intrinsic.
    TryCall { callee_may_throw: bool },
    /// A call of an intrinsic, of any kind.
    Call(Intrinsic),
    /// `func_addr` of an intrinsic.
    Address(Intrinsic),
    /// `get_exception_handler_address`.
    HandlerAddress,
}

impl Role {
    pub(crate) fn may_throw(self) -> bool {
        match self {
            Self::TryCall { callee_may_throw } => callee_may_throw,
            Self::Call(intrinsic) => Callee::Intrinsic(intrinsic).may_throw(),
            Self::Address(_) | Self::HandlerAddress => false,
        }
    }
}

pub(crate) struct Survey {
    pub(crate) sites: Vec<(Inst, Role)>,
    /// The first call that can run and needs a context.
    pub(crate) first_protected_call: Option<Inst>,
    /// The first that would need one if nothing had been inferred.
    pub(crate) first_try: Option<Inst>,
    pub(crate) escapes: Escapes,
    /// Whether it has a `try_call`, and a block that cannot run, as when no call that can throw leads to a handler.
    pub(crate) has_dead_blocks: bool,
    /// The branches at the end of a `finally` whose then edges, for an exception, are never taken.
    pub(crate) idle_tests: Vec<Inst>,
    /// Those that `Scopes` has seen a plain call of. The function is refused unless they cannot throw.
    pub(crate) judged_callees: EntitySet<FuncRef>,
}

impl Survey {
    pub(crate) fn of(func: &Function, env: Environment<'_>) -> Self {
        let mut survey = Self {
            sites: Vec::new(),
            first_protected_call: None,
            first_try: None,
            escapes: Escapes::default(),
            has_dead_blocks: false,
            idle_tests: Vec::new(),
            judged_callees: EntitySet::new(),
        };
        let mut callees = SecondaryMap::<FuncRef, Option<Callee>>::new();
        let (mut throwers, mut has_tables) = (Vec::new(), false);
        for inst in insts(func) {
            match func.dfg.insts[inst] {
                InstructionData::FuncAddr { func_ref, .. } => {
                    if let Callee::Intrinsic(intrinsic) = env.callee(func, func_ref)
                        && (func.layout.prev_inst(inst))
                            .is_none_or(|it| mark_at(func, it).is_none())
                    {
                        survey.sites.push((inst, Role::Address(intrinsic)));
                    }
                }
                InstructionData::ExceptionHandlerAddress { .. } => {
                    survey.sites.push((inst, Role::HandlerAddress))
                }
                data if data.opcode().is_call() => {
                    let callee = named_callee(func, inst, env.facts)
                        .map(|name| &*callees[name].get_or_insert_with(|| env.callee(func, name)));
                    throwers.extend(survey.add_call(func, inst, callee, env.plan));
                    has_tables |= data.exception_table().is_some();
                }
                _ => {}
            }
        }
        let reach = has_tables.then(|| Reach::of(func, &throwers, env.has_finally));
        if let Some(reach @ Reach { at_all, .. }) = &reach {
            survey.idle_tests = reach.idle_tests(func);
            throwers.retain(|thrower| at_all.contains(thrower.block));
            survey.has_dead_blocks = func.layout.blocks().any(|block| !at_all.contains(block));
        }
        survey.first_protected_call = throwers.iter().find(|it| it.is_protected).map(|it| it.call);
        survey.escapes = escapes(func, throwers, reach.as_ref());
        survey
    }

    /// The survey of a function that goes by the names `own`. If only its calls of itself could let
    /// an exception out, none can, and the environment says so from now on.
    pub(crate) fn supposing<'a>(
        func: &Function,
        env: Environment<'a>,
        own: &'a [Symbol],
    ) -> (Environment<'a>, Self) {
        let survey = Self::of(func, env);
        let is_own = |symbol: &Symbol| own.contains(symbol);
        let calls_itself = || {
            let mut callees = func.dfg.ext_funcs.values();
            callees.any(|callee| {
                Symbol::of_name(func, &callee.name)
                    .as_ref()
                    .is_some_and(is_own)
            })
        };
        if survey.first_protected_call.is_none()
            || !calls_itself()
            || !cannot_throw(&survey.escapes, env.facts, own)
        {
            return (env, survey);
        }
        let env = Environment {
            supposed_nothrow: own,
            ..env
        };
        (env, Self::of(func, env))
    }

    fn add_call(
        &mut self,
        func: &Function,
        inst: Inst,
        callee: Option<&Callee>,
        plan: &Plan,
    ) -> Option<Thrower> {
        let table = func.dfg.insts[inst].exception_table();
        let items = || {
            table
                .and_then(|table| func.dfg.exception_tables.get(table))
                .into_iter()
                .flat_map(|table| table.items())
        };
        let may_throw = callee.is_none_or(Callee::may_throw);
        match callee {
            Some(&Callee::Intrinsic(intrinsic)) => self.sites.push((inst, Role::Call(intrinsic))),
            _ if table.is_some() => self.sites.push((
                inst,
                Role::TryCall {
                    callee_may_throw: may_throw,
                },
            )),
            _ => {}
        }

        // Without an unwinder, a throw under the function's own handlers becomes a branch.
        let matches_in_code = plan.rules.catching.is_some() && !plan.has_unwinder();
        let is_throw = matches!(
            callee,
            Some(Callee::Intrinsic(
                Intrinsic::Throw | Intrinsic::Rethrow | Intrinsic::Poll
            ))
        );
        let lands = plan.has_unwinder() || (matches_in_code && !is_throw);
        let is_try = lands && items().any(|item| !matches!(item, ExceptionTableItem::Context(_)));
        if is_try && (may_throw || callee == Some(&Callee::NoThrow(Basis::Inferred))) {
            self.first_try.get_or_insert(inst);
        }
        let block = func.layout.inst_block(inst).filter(|_| may_throw)?;
        Some(Thrower {
            call: inst,
            block,
            callee: match callee {
                Some(Callee::MayThrow(symbol)) => Some(symbol.clone()),
                _ => None,
            },
            is_protected: is_try,
            is_poll: callee == Some(&Callee::Intrinsic(Intrinsic::Poll)),
            // A personality routine of the user's may ignore even a catch-all.
            catch_all: (items().filter(|item| matches_in_code && edge_of(item).is_some()))
                .position(|item| matches!(item, ExceptionTableItem::Default(_))),
        })
    }
}

/// What is known of a call's target. `None` if it is only an address.
pub(crate) fn callee_of(func: &Function, call: Inst, env: Environment<'_>) -> Option<Callee> {
    named_callee(func, call, env.facts).map(|callee| env.callee(func, callee))
}

fn named_callee(func: &Function, call: Inst, facts: &Facts) -> Option<FuncRef> {
    (direct_callee(func, call).or_else(|| chain_function_by_address(func, call, facts)))
        .filter(|&callee| func.dfg.ext_funcs.is_valid(callee))
}

/// The function that an indirect call reaches, if its address is that of one that exposes the chain.
/// Such a call must not be protected, or `sjlj_swap_chain` would park the caller's own context.
fn chain_function_by_address(func: &Function, call: Inst, facts: &Facts) -> Option<FuncRef> {
    let dfg = &func.dfg;
    let address = (dfg.inst_args(call).first()).filter(|&&v| dfg.value_is_valid_for_parser(v))?;
    let InstructionData::FuncAddr { func_ref, .. } = dfg.insts[dfg.value_def(*address).inst()?]
    else {
        return None;
    };
    let name = &dfg.ext_funcs.get(func_ref)?.name;
    (facts.is_chain_symbol(func, name)).then_some(func_ref)
}
