mod evidence;
mod flags;
mod repairs;
mod restoring;
mod rig;
