// Messages, tables and plots arrive late and push down what is below them. A click would be lost if its control moved
// from under the pointer in the middle of it, so the control captures the pointer.
const CONTROLS = "a, button, summary, [type=checkbox], .choice";

export function capturePointer({ target, pointerId }) {
  const control = target.closest(CONTROLS);
  if (!control) return;
  const { left, right, top, bottom } = control.getBoundingClientRect();
  control.setPointerCapture(pointerId);
  // Dragging or scrolling away still calls the click off.
  const release = () => control.releasePointerCapture(pointerId);
  control.onpointermove = ({ clientX: x, clientY: y }) => {
    if (x < left || x > right || y < top || y > bottom) release();
  };
  control.onwheel = release;
  control.onlostpointercapture = () => (control.onpointermove = control.onwheel = null);
}
