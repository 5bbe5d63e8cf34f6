//! Tokens and their frames: deriving, narrowing, loading, the frame ID table's bits, and swap.

use std::sync::Arc;

use pagoda_abi::calls::FrameName;
use pagoda_hal::Rights;
use pagoda_vm::mechanisms::{FrameMarks, Token};
use pagoda_vm::{Error, Machine};

use super::dvmt::from_latest;
use super::{Driver, World};
use crate::machine::Model;
use crate::op::{NOTICE_PATIENCE, TOKENS};
use crate::ports::Processor;
use crate::reference::{Pages, Slot};

const FIRST_RIGHTS: [Rights; TOKENS] = [Rights::all(), Rights::READ];
/// Few enough for no line of them to be too long.
const MAX_TOKENS: usize = 8;

/// A token, and what ought to be true of it.
pub(super) struct Held<P: Processor> {
    pub handle: Arc<Token<Model<P>>>,
    pub rights: Rights,
    /// Its owner first, and itself last.
    pub line: Vec<usize>,
}

/// Revoked ones stay, to be tried again.
pub(super) struct Grant {
    owner: usize,
    pub first: FrameName,
    /// What each frame held when its dirty bit was last cleared.
    clean: Vec<Option<u64>>,
}

pub(super) fn first_tokens<P: Processor>() -> Vec<Held<P>> {
    let owner = |(at, rights)| Held {
        handle: Token::new(rights).expect("too little RAM"),
        rights,
        line: vec![at],
    };
    FIRST_RIGHTS.into_iter().enumerate().map(owner).collect()
}

fn with_read(rights: Rights) -> Rights {
    if rights.is_empty() { rights } else { rights | Rights::READ }
}

impl<P: Processor> Driver<P> {
    pub(super) fn token(&self, token: usize) -> &Held<P> {
        &self.handles.dvmt.tokens[token % self.handles.dvmt.tokens.len()]
    }

    fn value(&self, object: usize, index: usize) -> Option<u64> {
        self.checker().reference.objects.granted(Slot { object, index })
    }

    /// What `name` stands for to a token that can read. Two pools may use the same name.
    pub(super) fn resolve(&self, token: usize, name: FrameName) -> Option<Slot> {
        let token = Some(self.token(token)).filter(|token| !token.rights.is_empty())?;
        self.handles.dvmt.grants.iter().enumerate().find_map(|(object, grant)| {
            let index = name.0.checked_sub(grant.first.0)? as usize;
            (grant.owner == token.line[0] && self.value(object, index).is_some())
                .then_some(Slot { object, index })
        })
    }

    pub(super) fn name(&self, grant: usize, frame: usize) -> Option<FrameName> {
        let grants = &self.handles.dvmt.grants;
        from_latest(grants, grant).map(|grant| grants[grant].first.offset(frame as u64))
    }

    /// [`Driver::expect`] for a call that may use the swap device.
    pub(super) fn expect_io<T>(
        &self,
        refusal: Option<Error>,
        result: Result<T, Error>,
    ) -> Option<T> {
        match result {
            Err(Error::Io) if refusal.is_none() && self.swap_is_failing() => None,
            result => self.expect(refusal, result),
        }
    }

    pub(super) fn derive(&mut self, token: usize, rights: Rights) {
        let (parent, count) = (self.token(token), self.handles.dvmt.tokens.len());
        let refusal = (!parent.rights.contains(rights)).then_some(Error::Denied);
        if count < MAX_TOKENS
            && let Some(handle) = self.expect(refusal, self.call(|| parent.handle.derive(rights)))
        {
            let line = [&parent.line[..], &[count]].concat();
            self.handles.dvmt.tokens.push(Held { handle, rights: with_read(rights), line });
        }
    }

    pub(super) fn narrow(&mut self, token: usize, rights: Rights) {
        let token = token % self.handles.dvmt.tokens.len();
        self.call(|| self.token(token).handle.narrow(rights));
        for held in self.handles.dvmt.tokens.iter_mut().filter(|it| it.line.contains(&token)) {
            held.rights &= with_read(rights);
        }
        self.forget_excess_rights();
    }

    /// A grant of more than `patience` pauses is given up.
    pub(super) fn grant(&mut self, token: usize, pages: usize, mut patience: usize) {
        let Held { handle, line, .. } = self.token(token);
        let refusal = match line[..] {
            [_] => (pages / 64 > patience).then_some(Error::Interrupted),
            _ => Some(Error::Denied),
        };
        let carry_on = || patience.checked_sub(1).map(|left| patience = left).is_some();
        let (owner, result) = (line[0], self.call(|| handle.grant(pages, carry_on)));
        if let Some(first) = self.expect(refusal, result) {
            self.handles.dvmt.grants.push(Grant { owner, first, clean: vec![Some(0); pages] });
            self.checker().reference.objects.grants.push(vec![Some(0); pages]);
        }
    }

    /// A grant's index, its owner, the name of the first of `frames`, and the refusal if the owner
    /// does not hold them all.
    fn run_of(
        &self,
        grant: usize,
        frames: &Pages,
    ) -> Option<(usize, &Held<P>, FrameName, Option<Error>)> {
        let at = from_latest(&self.handles.dvmt.grants, grant)?;
        let Grant { owner, first, .. } = self.handles.dvmt.grants[at];
        let held = frames.clone().all(|frame| self.value(at, frame).is_some());
        Some((
            at,
            self.token(owner),
            first.offset(frames.start as u64),
            (!held).then_some(Error::Denied),
        ))
    }

    pub(super) fn revoke(&mut self, grant: usize, frames: Pages) {
        let Some((grant, owner, first, refusal)) = self.run_of(grant, &frames) else { return };
        let result = self.call(|| owner.handle.revoke(first, frames.len()));
        if self.expect(refusal, result).is_some() && refusal.is_none() {
            self.checker().reference.objects.grants[grant][frames].fill(None);
        }
    }

    pub(super) fn load(&mut self, token: usize, grant: usize, frame: usize) {
        let Some(name) = self.name(grant, frame) else { return };
        let value = || self.resolve(token, name).and_then(|at| self.value(at.object, at.index));
        let before = value();
        let result = self.call(|| self.token(token).handle.load(name, 0));
        let found = self.expect_io(before.is_none().then_some(Error::Denied), result);
        if found.is_some() && found != before && found != value() {
            self.fail(format_args!("loads {found:x?} in place of {before:x?}"));
        }
    }

    /// Every frame that has changed must be dirty.
    pub(super) fn inspect(&mut self, grant: usize, frames: Pages, clear: FrameMarks) {
        let Some((grant, owner, first, refusal)) = self.run_of(grant, &frames) else { return };
        let refusal = refusal.or(owner.rights.is_empty().then_some(Error::Denied));
        let mut found = vec![FrameMarks::empty(); frames.len()];
        if self
            .expect(refusal, self.call(|| owner.handle.inspect(first, &mut found, clear)))
            .is_none()
        {
            return;
        }
        for (frame, marks) in frames.zip(found) {
            let value = self.value(grant, frame);
            if value != self.handles.dvmt.grants[grant].clean[frame]
                && !marks.contains(FrameMarks::DIRTY)
            {
                self.fail(format_args!("finds a frame clean that now holds {value:x?}"));
            }
            if clear.contains(FrameMarks::DIRTY) {
                self.handles.dvmt.grants[grant].clean[frame] = value;
            }
        }
    }

    pub(super) fn swap_out(&mut self, grant: usize, frames: Pages) {
        let Some((_, owner, first, refusal)) = self.run_of(grant, &frames) else { return };
        let names = Vec::from_iter((0..frames.len() as u64).map(|page| first.offset(page)));
        match self.call(|| owner.handle.evict(&names)) {
            Err(Error::SwapFull) if refusal.is_none() && self.gauges().swap_free == 0 => {}
            result => _ = self.expect_io(refusal, result),
        }
    }

    pub(super) fn listen(&mut self, token: usize, now: u64) {
        let Held { handle, line, .. } = self.token(token);
        self.expect((line.len() > 1).then_some(Error::Denied), self.call(|| handle.notice(now)));
    }

    pub(super) fn evict_granted(&mut self, now: u64) {
        self.call(|| Model::<P>::vm().evict_granted(now, NOTICE_PATIENCE));
    }
}
