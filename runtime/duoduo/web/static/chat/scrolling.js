// Keeping the reader's place: at the end while they are there, and on their line otherwise.

import { useLayoutEffect, useRef, useState } from "../core/ui.js";

const NEAR_END_PX = 60;

// `first` names the first entry, and `at` the one to open at.
export function useScrolling(first, at) {
  const box = useRef();
  const known = useRef({ isFollowing: !at, top: 0, fromEnd: 0, hasArrived: !at }).current;
  const [isAway, setAway] = useState(false);

  const measure = () => {
    if (!box.current) return; // A scroll event can come after the view has gone.
    const { scrollTop, scrollHeight, clientHeight } = box.current;
    const isNearEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    if (isNearEnd && !at) known.isFollowing = true;
    if (!isNearEnd && scrollTop < known.top) known.isFollowing = false;
    known.top = scrollTop;
    known.fromEnd = scrollHeight - scrollTop;
    setAway(!isNearEnd && !known.isFollowing);
  };
  const keepAtEnd = () => {
    if (!box.current) return;
    measure();
    const hasMessages = box.current.querySelector(".entry") !== null;
    if (known.isFollowing && hasMessages) box.current.scrollTop = box.current.scrollHeight;
    measure();
  };
  const toEnd = () => {
    known.isFollowing = true;
    known.top = 0;
    keepAtEnd();
  };

  useLayoutEffect(() => {
    const observer = new ResizeObserver(keepAtEnd);
    observer.observe(box.current);
    observer.observe(box.current.firstElementChild);
    return () => observer.disconnect();
  }, []);

  useLayoutEffect(() => {
    const target = !known.hasArrived && document.getElementById(at);
    if (target) {
      const fits = target.offsetHeight < box.current.clientHeight;
      target.scrollIntoView({ block: fits ? "center" : "start" });
      known.hasArrived = true;
    } else if (first) {
      const fromEnd = known.isFollowing ? 0 : known.fromEnd;
      box.current.scrollTop = box.current.scrollHeight - fromEnd;
    }
    measure();
  }, [first]);

  return { box, onScroll: measure, isAway, toEnd };
}
