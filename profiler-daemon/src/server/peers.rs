//! Who is asking, what they may see, and their share of the daemon.

use std::{
    collections::{HashMap, VecDeque},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use profiler_api::ApiError;
use profiler_sys as sys;
use profiler_sys::users;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{net::UnixStream, sync::Notify};

use super::places::Places;

const CONNECTIONS_A_USER: usize = 128;
/// Beyond this many of all users together, each has only a few. A connection takes two descriptors.
const CONNECTIONS: usize = 1024;
const FEW_CONNECTIONS: usize = 16;
/// Root is let in however many others there are.
const CONNECTED_USERS: usize = 64;
/// The group may be created after the daemon has started.
const GROUP_LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

/// What one user's connections share.
pub struct Share {
    /// One query at a time, so that one user never takes every place.
    pub query: Places,
    /// The oldest first.
    connections: Mutex<VecDeque<Weak<Peer>>>,
}

/// One connection.
pub struct Peer {
    /// `None` for those who see everything.
    pub only_user: Option<u32>,
    pub share: Arc<Share>,
    /// When it is to be closed. `None` until it has sent a request.
    deadline: Mutex<Option<Instant>>,
    /// Told when it has sent none, and its place has gone to a newer connection.
    pub displaced: Notify,
    socket: OwnedFd,
}

impl Peer {
    pub fn deadline(&self) -> Option<Instant> {
        *self.deadline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn allow(&self, time: Duration) {
        *self.deadline.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + time);
    }

    /// One that has only closed its own direction still waits for the answer.
    pub fn has_gone(&self) -> bool {
        self.events().contains(PollFlags::HUP)
    }

    fn is_silent(&self) -> bool {
        self.deadline().is_none() && !self.events().contains(PollFlags::IN)
    }

    fn events(&self) -> PollFlags {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut socket, Some(&Timespec::default()))
            .map_or(PollFlags::empty(), |_| socket[0].revents())
    }
}

impl Share {
    fn connections(&self) -> MutexGuard<'_, VecDeque<Weak<Peer>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there is room for one more, for which the oldest silent one may have to go.
    fn make_room(&self, limit: usize) -> bool {
        let mut connections = self.connections();
        connections.retain(|peer| peer.strong_count() > 0);
        connections.len() < limit || {
            let silent =
                connections.iter().position(|peer| peer.upgrade().is_some_and(|it| it.is_silent()));
            silent
                .and_then(|index| connections.remove(index)?.upgrade())
                .inspect(|peer| peer.displaced.notify_one())
                .is_some()
        }
    }
}

struct State {
    group_name: String,
    group: Option<(Instant, Option<u32>)>,
    shares: HashMap<u32, Weak<Share>>,
}

pub struct Peers(Mutex<State>);

impl Peers {
    pub fn new(access_group: &str) -> Self {
        Self(Mutex::new(State {
            group_name: access_group.into(),
            group: None,
            shares: HashMap::new(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_access_group(&self, name: &str) {
        let mut state = self.state();
        (state.group_name, state.group) = (name.into(), None);
    }

    pub fn admit(&self, stream: &UnixStream) -> Result<Arc<Peer>, ApiError> {
        let credentials = stream.peer_cred().map_err(ApiError::internal)?;
        let (uid, mut state) = (credentials.uid(), self.state());
        state.shares.retain(|_, share| share.strong_count() > 0);
        let is_crowded =
            state.shares.values().map(Weak::strong_count).sum::<usize>() >= CONNECTIONS;
        let limit = if is_crowded && uid != 0 { FEW_CONNECTIONS } else { CONNECTIONS_A_USER };
        let share = match state.shares.get(&uid).and_then(Weak::upgrade) {
            Some(share) if share.make_room(limit) => share,
            None if uid == 0 || state.shares.len() < CONNECTED_USERS => {
                Arc::new(Share { query: Places::new(1), connections: Mutex::default() })
            }
            _ => return Err(ApiError::busy("there are too many connections")),
        };
        state.shares.insert(uid, Arc::downgrade(&share));

        let mut is_member = || {
            let known = state.group.filter(|(at, _)| at.elapsed() < GROUP_LOOKUP_INTERVAL);
            let found =
                known.unwrap_or_else(|| (Instant::now(), users::group_id(&state.group_name)));
            state.group = Some(found);
            let groups = sys::peer_groups(stream.as_fd()).unwrap_or_default();
            found.1.is_some_and(|group| credentials.gid() == group || groups.contains(&group))
        };
        let sees_everything = uid == 0 || is_member();
        let peer = Arc::new(Peer {
            only_user: (!sees_everything).then_some(uid),
            share,
            deadline: Mutex::default(),
            displaced: Notify::new(),
            socket: stream.as_fd().try_clone_to_owned().map_err(ApiError::internal)?,
        });
        peer.share.connections().push_back(Arc::downgrade(&peer));
        Ok(peer)
    }
}
