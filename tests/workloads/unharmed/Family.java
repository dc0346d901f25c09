/** Works, takes faults that the JVM turns into exceptions, and has a child do the same. */
public class Family {
    static long work(long rounds, long[] maybe) {
        long state = 1;
        for (long round = 0; round < rounds; round++) state = state * 31 + (state >> 7) + round;
        return state + maybe.length;
    }

    public static void main(String[] arguments) throws Exception {
        long sum = 0;
        for (int round = 0; round < 3000; round++) {
            try {
                sum += work(100_000, round % 1000 == 999 ? null : new long[1]);
            } catch (NullPointerException expected) {
                sum++;
            }
        }
        if (arguments.length == 0) {
            Process child = new ProcessBuilder("/usr/bin/java", "Family", "child").start();
            System.out.print("child " + new String(child.getInputStream().readAllBytes()) + child.waitFor() + " ");
        }
        System.out.println(sum);
    }
}
