# Ruby switches stacks in its own assembly, and its collector scans them.
fibers = Array.new(200) { |n| Fiber.new { (1..).each { |step| Fiber.yield("#{n}:#{step}" * 3) } } }
puts Array.new(100) { fibers.sum { |fiber| fiber.resume.size } }.sum
GC.start
puts Array.new(3) { |n| Thread.new { (n..).lazy.map(&:to_s).each.then { |it| Array.new(2000) { it.next }.last } } }.map(&:value)
Process.wait(fork { exit!(fibers.first.resume.size) })
puts $?.exitstatus
def endless = [1].each { endless }
begin
  Fiber.new { endless }.resume
rescue SystemStackError => error
  puts error.class
end
